import gzip
import pickle

import numpy as np
import pytest
from PIL import Image

from gcs_ray.data.arrays import read_array
from gcs_ray.data.signals import arrange, read_signals
from gcs_ray.runtime.errors import InputError
from gcs_ray.shipped import MNIST_TEST_IMAGES

COLOUR = np.random.default_rng(0).integers(0, 256, (5, 6, 7, 3), dtype=np.uint8)
GREY = np.ascontiguousarray(COLOUR[..., 0])
FIRST = COLOUR.transpose(0, 3, 1, 2)


def idx(array):
    return bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()


def test_arrays_come_back_as_stored_in_native_order(tmp_path):
    values = np.asfortranarray(np.arange(6).reshape(2, 3) * (1 + 2j)).astype(">c16")
    np.save(tmp_path / "données 1.npy", values)
    np.savez_compressed(tmp_path / "two.npz", x=values, mask=values.real > 2)
    (tmp_path / "images.idx").write_bytes(idx(GREY))
    for array in (read_array(tmp_path / "données 1.npy"), read_array(tmp_path / "two.npz", "x")):
        assert np.array_equal(array, values) and array.dtype == np.complex128 and array.flags.c_contiguous
    assert read_array(tmp_path / "two.npz", "mask").dtype == bool
    assert np.array_equal(read_array(tmp_path / "images.idx"), GREY)


@pytest.mark.parametrize(
    ("name", "write", "key", "message"),
    [
        ("a.npy", lambda p: None, None, "does not exist"),
        (
            "a.npy",
            lambda p: np.save(p, [[0, 1], [np.nan, np.inf]]),
            None,
            r"2 of them, the first at \[1, 0\]",
        ),
        ("a.npy", lambda p: np.save(p, np.array([{}])), None, "Python objects"),
        ("a.npy", lambda p: np.save(p, ["1"]), None, "text"),
        ("a.npy", lambda p: np.save(p, np.ones((0, 3))), None, "empty"),
        ("a.npy", lambda p: p.write_bytes(pickle.dumps(GREY)), None, "not written by numpy"),
        ("a.npy", lambda p: p.write_bytes(b""), None, "truncated"),
        ("a.npy", lambda p: (np.save(p, GREY), p.write_bytes(p.read_bytes()[:-4])), None, "truncated"),
        ("a.npz", lambda p: (np.savez(p, GREY), p.write_bytes(p.read_bytes()[:-40])), None, "truncated"),
        ("a.npz", lambda p: np.savez(p, images=GREY, labels=[1]), None, "images, labels.*a.npz:NAME"),
        ("a.npz", lambda p: np.savez(p, images=GREY), "image", "Did you mean 'images'"),
        ("a.npy", lambda p: np.save(p, GREY), "x", "holds one"),
        ("a.idx", lambda p: p.write_bytes(idx(GREY)[:-1]), None, "truncated"),
        ("a.gz", lambda p: p.write_bytes(gzip.compress(idx(GREY))[:-9]), None, "truncated"),
        ("a.doc", lambda p: p.write_text("1,2"), None, "one of these kinds"),
        ("a.png", lambda p: p.write_text("<html>"), None, "not an image"),
        ("a.png", lambda p: Image.new("RGBA", (2, 2), (9, 9, 9, 128)).save(p), None, "transparent"),
        ("a.tif", lambda p: (i := Image.new("L", (2, 2))).save(p, append_images=[i]), None, "2 frames"),
    ],
)
def test_faults_are_named(name, write, key, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(InputError, match=f"{name}.*{message}"):
        read_array(tmp_path / name, key)


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (np.array([0, 51], np.uint8), [0, 0.2]),
        (np.array([51, 255], np.int64), [0.2, 1]),
        (np.array([13107, 65535], np.uint16), [0.2, 1]),
        (np.array([0, 1], np.uint8), [0, 1]),
        (np.array([False, True]), [0, 1]),
        (np.array([-3, 255], np.float16), [-3, 255]),
        (np.array([0.1, 1j]), [0.1, 1j]),
    ],
)
def test_only_integers_are_scaled(stored, expected, tmp_path):
    np.save(tmp_path / "a.npy", stored)
    signals = read_signals(tmp_path / "a.npy")
    assert signals.dtype in (np.float32, np.complex128)
    assert np.array_equal(signals, np.array([expected], signals.dtype))


@pytest.mark.parametrize("stored", [np.array([0, 4095], np.uint16), np.array([0, 16]), np.array([-5, 200])])
def test_an_unclear_scale_is_refused(stored, tmp_path):
    np.save(tmp_path / "a.npy", stored)
    with pytest.raises(InputError, match="scale is unclear"):
        read_signals(tmp_path / "a.npy")


def turned(path):
    exif = Image.Exif()
    exif[0x0112] = 6  # to be shown a quarter turn clockwise
    Image.fromarray(np.rot90(COLOUR[0])).save(path, exif=exif)


def with_palette(path):
    image = Image.frombytes("P", (7, 6), bytes(range(42)))
    image.putpalette(COLOUR[0].tobytes())
    image.save(path)


@pytest.mark.parametrize(
    ("name", "write", "expected"),
    [
        ("a.png", lambda p: Image.fromarray(GREY[0]).save(p), GREY),
        ("a.png", lambda p: Image.fromarray(GREY[0]).convert("LA").save(p), GREY),
        ("a.gif", lambda p: Image.fromarray(GREY[0]).save(p), GREY),
        ("a.png", lambda p: Image.fromarray(GREY[0].astype(np.uint16) * 257).save(p), GREY),
        ("a.pgm", lambda p: Image.fromarray(GREY[0].astype(np.uint16) * 257).save(p), GREY),
        ("a.tif", lambda p: Image.fromarray((GREY[0].astype(np.uint16) * 257).astype(">u2")).save(p), GREY),
        ("a.tif", lambda p: Image.fromarray(GREY[0] / np.float32(255)).save(p), GREY),
        ("a.png", lambda p: Image.fromarray(GREY[0] > 99).save(p), (GREY > 99) * 255),
        ("A.BMP", lambda p: Image.fromarray(COLOUR[0]).save(p), FIRST),
        ("a.png", lambda p: Image.fromarray(COLOUR[0]).convert("RGBA").save(p), FIRST),
        ("a.png", with_palette, FIRST),
        ("a.png", turned, FIRST),
    ],
)
def test_an_image_gives_the_pixels_that_a_viewer_shows(name, write, expected, tmp_path):
    write(tmp_path / name)
    np.testing.assert_allclose(read_signals(tmp_path / name), expected[:1] / 255, rtol=1e-7)


def test_a_folder_is_read_in_order_without_its_clutter(tmp_path):
    for folder in ("cats", "dogs", ".ipynb_checkpoints"):
        (tmp_path / folder).mkdir()
    Image.fromarray(GREY[2]).save(tmp_path / "dogs/a.png")
    Image.fromarray(COLOUR[1]).save(tmp_path / "cats/é b.PNG")
    Image.fromarray(COLOUR[0]).save(tmp_path / "cats/z.png")
    for clutter in ("cats/._z.png", "Thumbs.db", "labels.csv", ".ipynb_checkpoints/a.png"):
        (tmp_path / clutter).write_text("no image")
    np.testing.assert_allclose(read_signals(tmp_path) * 255, [FIRST[0], FIRST[1], [GREY[2]] * 3], rtol=1e-7)
    Image.new("L", (2, 2)).save(tmp_path / "small.png")
    with pytest.raises(InputError, match=r"differ in height and width.*small\.png"):
        read_signals(tmp_path)


def test_an_mnist_folder_gives_its_test_images(tmp_path):
    with pytest.raises(InputError, match="neither images nor MNIST"):
        read_signals(tmp_path)
    (tmp_path / "MNIST/raw").mkdir(parents=True)
    (tmp_path / "MNIST/raw/train-images-idx3-ubyte").write_bytes(idx(GREY))
    assert read_signals(tmp_path).shape == GREY.shape
    (tmp_path / "MNIST/raw" / MNIST_TEST_IMAGES.name).write_bytes(MNIST_TEST_IMAGES.read_bytes())
    signals = read_signals(tmp_path)
    assert signals.shape == (10_000, 28, 28) and signals.mean() == pytest.approx(0.1325, abs=1e-4)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (GREY, GREY),
        (GREY, GREY[:, None]),
        (GREY[..., None], GREY[:, None]),
        (GREY.reshape(5, 42), GREY[:, None]),
        (GREY, GREY.reshape(5, 42)),
        (GREY[0], GREY[:1, None]),
        (GREY[0].ravel(), GREY[:1]),
        (GREY[0, :, :6], GREY[0, :, :6].reshape(1, 36)),
        (COLOUR, FIRST),
        (FIRST, COLOUR),
        (COLOUR[0], FIRST[:1]),
        (FIRST[0], FIRST[:1]),
        (FIRST.reshape(5, -1), FIRST),
        (np.stack([GREY] * 3, 1), GREY[:, None]),
        (np.stack([GREY] * 3, -1), GREY.reshape(5, 42)),
    ],
)
def test_signals_take_the_decoders_shape_pixel_for_pixel(given, expected):
    assert np.array_equal(arrange(given, expected.shape[1:], "x.npy"), expected)


@pytest.mark.parametrize(
    ("given", "shape", "message"),
    [
        (GREY, (7, 6), "scramble"),
        (COLOUR, (3, 7, 6), "scramble"),
        (COLOUR, (126,), "give the network a shape"),
        (COLOUR, (1, 6, 7), "colour"),
        (GREY.reshape(5, 42).T, (42,), "first axis"),
        (GREY.reshape(5, 42), (210,), "Resize"),
        (GREY, (8, 8), "Resize"),
    ],
)
def test_signals_are_never_scrambled(given, shape, message):
    with pytest.raises(InputError, match=f"x.npy has shape.*{message}"):
        arrange(given, shape, "x.npy")
