"""Arrays in other programs' formats, written by those formats' own libraries."""

import struct
import zlib

import h5py
import nibabel
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.io
import scipy.sparse
import torch

from gcs_ray import InputError
from gcs_ray.data.arrays import read_array, split_key
from gcs_ray.data.signals import arrange, read_signals

REAL = np.random.default_rng(0).standard_normal((3, 5))
COMPLEX = REAL + 1j * REAL[::-1]


def hdf5(path, values):
    with h5py.File(path, "w") as file:
        file["scan/k"], file["other"] = values, [1]


def matlab_73(path, values):
    """MATLAB writes a header of 512 bytes, its axes in reverse, and complex numbers as records."""
    stored = np.rec.fromarrays([values.real, values.imag], names="real,imag") if np.iscomplexobj(values) else values
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("k", data=stored.T).attrs["MATLAB_class"] = "double"


WRITERS = {
    "a.mat:k": lambda path, values: scipy.io.savemat(path, {"k": values, "other": 1}),
    "struct.mat:scan.k": lambda path, values: scipy.io.savemat(path, {"scan": {"k": values, "note": "text"}}),
    "sparse.mat": lambda path, values: scipy.io.savemat(path, {"k": scipy.sparse.csc_array(values)}),
    "new.MAT": matlab_73,
    "a.h5:/scan/k": hdf5,
    "a.nii.gz": lambda path, values: nibabel.save(nibabel.Nifti1Image(values, np.eye(4)), path),
    "a.pt": lambda path, values: torch.save(torch.tensor(values, requires_grad=True), path),
    "conjugate view.pt": lambda path, values: torch.save(torch.tensor(values.conj()).conj(), path),
    "a.pth:scan.k": lambda path, values: torch.save({"scan": {"k": torch.tensor(values)}, "b": torch.ones(1)}, path),
}


@pytest.mark.parametrize("values", [REAL, COMPLEX], ids=["real", "complex"])
@pytest.mark.parametrize("name", WRITERS)
def test_the_array_comes_back_as_it_was_saved(name, values, tmp_path):
    file, key = split_key(name)
    WRITERS[name](tmp_path / file, values)
    np.testing.assert_array_equal(read_array(tmp_path / file, key), values)

    (tmp_path / file).write_bytes((tmp_path / file).read_bytes()[:150])
    with pytest.raises(InputError, match="truncated or damaged"):
        read_array(tmp_path / file, key)


def test_safetensors(tmp_path):
    safetensors.numpy.save_file({"k": REAL, "other": REAL[0]}, tmp_path / "a.safetensors")
    np.testing.assert_array_equal(read_array(tmp_path / "a.safetensors", "k"), REAL)


@pytest.mark.parametrize(
    "options",
    [{}, {"sep": ";"}, {"sep": "\t"}, {"sep": " "}, {"encoding": "utf-8-sig", "lineterminator": "\r\n"}],
    ids=str,
)
def test_text(options, tmp_path):
    pd.DataFrame(REAL).to_csv(tmp_path / "a.csv", header=False, index=False, **options)
    np.testing.assert_array_equal(read_array(tmp_path / "a.csv"), REAL)


@pytest.mark.parametrize(
    "options",
    [
        {"index": False},
        {},
        {"header": False},
        {"header": list("abcde"), "index": False},
        {"header": False, "index": False, "sep": ";", "decimal": ","},
        {"header": False, "index": False, "encoding": "utf-16"},
    ],
    ids=str,
)
def test_text_that_could_be_misread_is_refused(options, tmp_path):
    pd.DataFrame(REAL).to_csv(tmp_path / "a.csv", **options)
    with pytest.raises(InputError, match=r"header|index=False"):
        read_array(tmp_path / "a.csv")


def test_a_volume_gives_its_slices_with_their_intensities(tmp_path):
    volume = np.random.default_rng(0).integers(0, 3000, (6, 7, 4)).astype(np.int16)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "a.nii")
    np.testing.assert_array_equal(read_signals(tmp_path / "a.nii"), volume.transpose(2, 0, 1))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_complex_data_saved_as_an_axis_of_two(axis):
    images = np.stack([COMPLEX, 2 * COMPLEX, 3 * COMPLEX, 4 * COMPLEX])
    saved = np.stack([images.real, images.imag], axis)
    np.testing.assert_array_equal(arrange(saved, (3, 5), "a.npy", is_complex=True), images)


def test_channels_last_data_are_not_copied():
    images = np.zeros((4, 6, 7, 3))
    assert np.shares_memory(arrange(images, (3, 6, 7), "a.npy"), images)


def test_a_colour_image_of_sixteen_bits_is_not_read_as_eight(tmp_path):
    def chunk(kind, content):
        return struct.pack(">I", len(content)) + kind + content + struct.pack(">I", zlib.crc32(kind + content))

    header, pixel = struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0), struct.pack(">3H", 1000, 2000, 3000)
    chunks = chunk(b"IHDR", header) + chunk(b"IDAT", zlib.compress(b"\0" + pixel)) + chunk(b"IEND", b"")
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + chunks)
    (tmp_path / "a.ppm").write_bytes(b"P6 1 1 65535\n" + pixel)
    for name in ("a.png", "a.ppm"):
        with pytest.raises(InputError, match="more than 8 bits"):
            read_array(tmp_path / name)


def test_a_spreadsheets_error_is_no_comment(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("# from savetxt\n1.5,2,\n3,4,\n")
    assert read_array(path).tolist() == [[1.5, 2], [3, 4]]
    path.write_text("#DIV/0!,2\n3,4\n")
    with pytest.raises(InputError, match="#DIV/0!"):
        read_array(path)


@pytest.mark.parametrize("delimiter", [" ", ","])
def test_complex_text(delimiter, tmp_path):
    np.savetxt(tmp_path / "a.txt", COMPLEX, delimiter=delimiter)
    np.testing.assert_array_equal(read_array(tmp_path / "a.txt"), COMPLEX)


@pytest.mark.parametrize(
    ("bad", "cause"), [("3,n/a", "'n/a'"), ("3,", "''"), ('"1,200.5",4', "'1,200.5'"), ("3,4,5", "from 2 to 3")]
)
def test_a_fault_in_text_is_given_with_its_line(bad, cause, tmp_path):
    (tmp_path / "a.csv").write_text(f"# a comment\n\n1,2\n{bad}\n5,6\n")
    with pytest.raises(InputError, match=f"In line 4, .*{cause}"):
        read_array(tmp_path / "a.csv")


@pytest.mark.parametrize("values", [REAL * (REAL > 0), COMPLEX * (REAL > 1), 0 * REAL], ids=["real", "complex", "zero"])
def test_a_sparse_matrix_from_matlab_73(values, tmp_path):
    matrix = scipy.sparse.csc_array(values)
    with h5py.File(tmp_path / "a.mat", "w", userblock_size=512) as file:
        group = file.create_group("A")
        group.attrs.update(MATLAB_class=np.bytes_("double"), MATLAB_sparse=np.uint64(len(values)))
        group["jc"] = matrix.indptr.astype(np.uint64)
        if matrix.nnz:
            parts = np.rec.fromarrays([matrix.data.real, matrix.data.imag], names="real,imag")
            group["data"], group["ir"] = parts if np.iscomplexobj(values) else matrix.data, matrix.indices.astype("u8")
    for key in (None, "A"):
        np.testing.assert_array_equal(read_array(tmp_path / "a.mat", key), values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1,2,3\n4,0,4\n", "header"),
        ('"1","2"\n0.5,0.25\n', "header"),
        ("400;410;430\n0.5;0.25;1.5\n", "header"),
        ("1,0.5,2\n2,7,3\n3,7,4\n", "row names"),
    ],
)
def test_numbers_that_label_columns_or_rows_are_not_data(text, message, tmp_path):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_array(path)


@pytest.mark.parametrize("text", ["1.0,2,3\n4,0,4\n", "0,1\n1,0\n", "2,5,7\n1,1,4\n"])
def test_whole_numbers_that_are_data_are_read(text, tmp_path):
    (path := tmp_path / "a.csv").write_text(text)
    np.testing.assert_array_equal(read_array(path), np.loadtxt(path, delimiter=","))
