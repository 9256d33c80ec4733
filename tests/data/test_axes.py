"""An array's axes are named, or follow from its shape in only one way."""

import itertools

import numpy as np
import pytest
import scipy.io

from gcs_ray import InputError, PriorInfo
from gcs_ray.data.axes import in_order, name_axes
from gcs_ray.signals.dataset import DatasetSignal

IMAGES = np.random.default_rng(0).random((5, 3, 16, 12))
GREY = IMAGES[:, 0]


def signals(data, shape=None, **options):
    """What a sweep reads, under a network of this shape or under none."""
    signal = DatasetSignal(kind="dataset", data=data, **options)
    domain = signal.own_domain() if shape is None else (shape, False)
    return signal.listed(PriorInfo(domain[0], 1, domain[1])).stacked()


@pytest.mark.parametrize("order", list(itertools.permutations(range(4))))
def test_named_axes_are_read_in_any_order(order):
    axes = "".join("nchw"[axis] for axis in order)
    for shape in (None, (3, 16, 12)):
        np.testing.assert_array_equal(signals(IMAGES.transpose(order), shape, axes=axes), IMAGES)


@pytest.mark.parametrize("axis", range(4))
def test_complex_parts_may_be_on_any_axis(axis):
    saved = np.stack([GREY, -2 * GREY], axis)
    np.testing.assert_array_equal(signals(saved, axes="nhw"[:axis] + "2" + "nhw"[axis:]), GREY * (1 - 2j))


def test_axes_of_length_one_need_no_name():
    saved = GREY.transpose(1, 2, 0)[:, :, None, :, None]
    np.testing.assert_array_equal(in_order(saved, name_axes(saved.shape, (), "x", "hwn"), "nhw"), GREY)
    np.testing.assert_array_equal(signals(saved, axes="hwn"), GREY)


@pytest.mark.parametrize(
    ("shape", "choices"),
    [
        ((32, 32, 10), "'nhw' for 32 of 32 x 10; or axes = 'hwn' for 10 of 32 x 32"),
        ((32, 32, 3), "'hwc' for 1 of 3 x 32 x 32; or axes = 'hwn' for 3 of 32 x 32"),
        ((48, 40, 44), "'hwn' for 44 of 48 x 40"),
        ((16, 16, 16), "'hwn'"),
        ((28, 28, 600), "'hwn' for 600 of 28 x 28"),
        ((32, 24, 3, 10), "'hwcn' for 10 of 3 x 32 x 24"),
        ((32, 32, 5, 3), "'hwnc' for 5 of 3 x 32 x 32"),
        ((32, 24), '"hw" or axes = "nw"'),
    ],
)
def test_a_layout_that_can_be_read_in_two_ways_is_refused_with_both(shape, choices):
    with pytest.raises(InputError, match=choices):
        signals(np.zeros(shape))


@pytest.mark.parametrize(
    ("shape", "own"),
    [((3, 32, 32), (32, 32)), ((20, 32, 32), (32, 32)), ((10, 48, 40), (48, 40)), ((200, 20, 16), (20, 16))],
)
def test_a_plain_stack_needs_no_axes(shape, own):
    assert signals(np.zeros(shape)).shape == (shape[0], *own)


def test_a_network_tells_the_axes_of_a_stack_from_matlab(tmp_path):
    scipy.io.savemat(tmp_path / "stack.mat", {"images": GREY.transpose(1, 2, 0)})
    np.testing.assert_array_equal(signals(str(tmp_path / "stack.mat"), (16, 12)), GREY)
    for shape in ((16, 16, 16), (16, 16, 3)):
        with pytest.raises(InputError, match="more than one way"):
            signals(np.zeros(shape), (16, 16))


@pytest.mark.parametrize("axes", ["hw", "nhwc", "nh2", "nnw", "xyz"])
def test_wrong_axes_are_refused(axes):
    with pytest.raises(ValueError, match="a different letter for each axis"):
        signals(GREY, axes=axes)


def test_naming_the_usual_axes_changes_no_id_and_naming_others_does():
    keys = [DatasetSignal(kind="dataset", data=GREY, axes=axes).key for axes in (None, "nhw", "hwn")]
    assert keys[0] == keys[1] != keys[2]
