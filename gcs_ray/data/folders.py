"""Which files of a folder make up its data set."""

from collections import Counter

from gcs_ray.data.containers import CONTAINERS
from gcs_ray.data.images import is_image
from gcs_ray.data.medical import is_dicom, is_nifti
from gcs_ray.data.mnist import TEST_FILE, TRAINING_FILE, mnist_file_in
from gcs_ray.data.places import File, Place, files_at
from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.progress import say

_CLUTTER = ("Thumbs.db", "desktop.ini", "DICOMDIR")


def _is_array(path: Place) -> bool:
    return path.suffix.lower() in (*CONTAINERS, ".cfl")


def data_files(place: Place, for_training: bool = False) -> list[File]:
    """A file itself; or of a folder, MNIST's test or training images, or else all files of one sort.

    Images come before NIfTI, DICOM and arrays, since any of those may hold the images' labels.
    """
    if not place.is_dir():
        return files_at(place)
    for name in (TRAINING_FILE, TEST_FILE) if for_training else (TEST_FILE, TRAINING_FILE):
        if found := mnist_file_in(place, name):
            return files_at(found)
    files = [file for file in files_at(place) if file.path.name not in _CLUTTER and file.path.suffix != ".hdr"]
    for is_of_sort, sort in ((is_image, "images"), (is_nifti, "NIfTI"), (is_dicom, "DICOM"), (_is_array, "arrays")):
        if chosen := [file for file in files if is_of_sort(file.path)]:
            if others := Counter(file.path.suffix or "no suffix" for file in set(files) - set(chosen)):
                counts = ", ".join(f"{count:,} with {suffix}" for suffix, count in sorted(others.items()))
                say(f"Reading the {sort} in {place}, and not its other files: {counts}.")
            return chosen
    raise InputError(f"{place} holds neither images nor MNIST, NIfTI, DICOM or array files")
