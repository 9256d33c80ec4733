"""Image files, as the pixels that a viewer shows."""

import io
from functools import cache
from typing import Any

import numpy as np
from PIL import Image, ImageOps, TiffImagePlugin

from gcs_ray.data.places import Place
from gcs_ray.runtime.errors import InputError

_USUAL = (".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff")
# Pillow needs a plugin for these. They count as images, so that a folder's are refused and not left out.
_UNREAD = (".arw", ".cr2", ".cr3", ".dng", ".exr", ".heic", ".heif", ".jxl", ".nef", ".orf", ".raf", ".rw2")
# Pillow knows these formats by name, but they hold no pixels that it reads.
_NOT_PICTURES = ("BUFR", "EPS", "GRIB", "HDF5", "MPEG", "PDF", "WMF")


@cache
def _rare_suffixes() -> set[str]:
    return {*_UNREAD, *(end for end, kind in Image.registered_extensions().items() if kind not in _NOT_PICTURES)}


def is_image(path: Place) -> bool:
    suffix = path.suffix.lower()
    return suffix in _USUAL or (suffix not in (".npy", ".gz") and suffix in _rare_suffixes())


def _bits(file: Any) -> int:
    """The number of bits in one channel of the file, which may be more than Pillow keeps."""
    if file.format == "TIFF":
        return int(np.max(file.tag_v2.get(TiffImagePlugin.BITSPERSAMPLE, 1)))
    arguments = file.tile[0][3] if file.format in ("PNG", "PPM") and file.tile else ""
    if isinstance(arguments, tuple):  # A PPM's mode and largest value.
        return arguments[-1].bit_length() if isinstance(arguments[-1], int) else 8
    return 16 if ";16" in arguments else 8


def read_image(path: Place) -> np.ndarray:
    """(H, W) or (H, W, 3), upright, in the file's own number type."""
    try:
        with Image.open(io.BytesIO(path.read_bytes())) as file:
            # A phone's JPEG may carry a preview or a depth map as a second frame.
            frames = 1 if file.format == "MPO" else getattr(file, "n_frames", 1)
            loses_bits = _bits(file) > 8 and file.mode not in ("I", "F") and not file.mode.startswith("I;16")
            image = ImageOps.exif_transpose(file)
            is_wide_pgm = file.format == "PPM" and file.mode == "I"
    except Image.UnidentifiedImageError:
        raise InputError(f"{path} is damaged, or is not an image that Pillow reads; convert it to PNG") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"{path} is truncated, damaged or not an image: {error}") from None
    if loses_bits:
        raise InputError(
            f"{path} has more than 8 bits in each of several channels, of which only 8 could be read; "
            "save it as a grey image of 16 bits, or as an array in an .npy file"
        )
    if frames > 1:
        raise InputError(f"{path} has {frames} frames; save them as separate images or as one .npy file")
    if image.has_transparency_data and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
        raise InputError(f"{path} has transparent pixels, whose values depend on the background; save it without alpha")
    if image.mode == "LA":
        image = image.convert("L")
    elif image.mode == "P" or len(image.getbands()) > 1:
        is_grey_palette = image.mode == "P" and not np.ptp(np.asarray(image.convert("RGB")), axis=-1).any()
        image = image.convert("L" if is_grey_palette else "RGB")
    if image.mode == "1":
        # Pillow's booleans hold the byte 255, which torch would not read as True everywhere.
        return np.asarray(image.convert("L")) > 0
    return np.array(image, np.uint16 if is_wide_pgm else None)
