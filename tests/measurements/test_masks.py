"""Masks as people save them."""

import numpy as np
import pytest

from gcs_ray import InputError, subsampled
from gcs_ray.operators.masks import mask_rows

SHAPE = (2, 4, 8)
COLUMNS = np.array([1, 0, 0, 1, 1, 0, 1, 0], bool)


def test_any_number_type_and_layout_gives_the_same_rows():
    mask = np.random.default_rng(5).random((4, 8)) < 0.3
    wanted = np.flatnonzero(np.broadcast_to(mask, SHAPE))
    colour = np.stack([mask * 255] * 3, -1).astype(np.uint8)
    flat = np.tile(mask.ravel(), 2) * 1
    for saved in (mask, mask * 1.0, mask + 0j, mask * np.uint8(255), colour, mask[None, ..., None], flat, wanted * 1.0):
        assert mask_rows(saved, SHAPE).tolist() == wanted.tolist()
    with pytest.raises(InputError, match="one other value"):
        mask_rows(np.arange(32).reshape(4, 8), SHAPE)


@pytest.mark.parametrize("number_type", [bool, np.uint8, np.int64, float])
def test_subsampled_does_not_take_a_mask_of_zeros_and_ones_for_row_numbers(number_type):
    mask = np.random.default_rng(5).random((4, 8)) < 0.3
    for saved in (mask, mask.ravel()):
        rows = subsampled("pixel", (4, 8), saved.astype(number_type)).outer.rows
        assert rows.tolist() == np.flatnonzero(mask).tolist()


def test_row_numbers_may_count_from_a_centred_spectrum():
    assert subsampled("dft", (8,), [[4, 4], [4, 0]], centred=True).outer.rows.tolist() == [[0, 0], [0, 4]]


@pytest.mark.parametrize("shape", [SHAPE, (8, 8)])
@pytest.mark.parametrize("saved", [(8,), (1, 8), (1, 1, 8, 1)])
def test_a_mask_of_whole_columns(shape, saved):
    assert mask_rows(COLUMNS.reshape(saved), shape).tolist() == np.flatnonzero(np.broadcast_to(COLUMNS, shape)).tolist()


def patterns(side, rng):
    """With frequency zero in the middle."""
    frequencies = np.fft.fftshift(np.fft.fftfreq(side))
    across, down = np.meshgrid(frequencies, frequencies)
    radius = np.hypot(across, down)
    yield radius < 0.2
    yield rng.random((side, side)) < np.exp(-radius / 0.12)
    yield np.broadcast_to((abs(frequencies) < 0.06) | (rng.random(side) < 0.2), (side, side))
    yield np.broadcast_to((abs(frequencies) < 0.06) | (np.arange(side) % 4 == 1), (side, side)).T
    yield np.any([abs(np.cos(a) * across + np.sin(a) * down) < 0.5 / side for a in np.arange(9) * np.pi / 9], axis=0)


@pytest.mark.parametrize("side", [28, 65, 128])
def test_a_centred_mask_is_refused_until_it_is_said_to_be(side):
    for centred in patterns(side, np.random.default_rng(0)):
        plain = np.fft.ifftshift(centred)
        with pytest.raises(InputError, match="centred = true"):
            mask_rows(centred, plain.shape, "dft-2d")
        assert sorted(mask_rows(centred, plain.shape, "dft-2d", True)) == np.flatnonzero(plain).tolist()
        assert mask_rows(plain, plain.shape, "dft-2d").tolist() == np.flatnonzero(plain).tolist()
        assert mask_rows(centred, plain.shape, "dft-2d", False).tolist() == np.flatnonzero(centred).tolist()


@pytest.mark.parametrize("share", [0.02, 0.2, 0.7])
def test_a_uniform_mask_is_not_taken_for_a_centred_one(share):
    for mask in np.random.default_rng(0).random((100, 28, 28)) < share:
        assert len(mask_rows(mask, (28, 28), "dft-2d")) == mask.sum()
