"""What is reported must not be what was tuned on, or what a prior was fitted to."""

from pathlib import Path

import nibabel
import numpy as np
import pytest
import torch

import gcs_ray
from gcs_ray import InputError, Signal, Truth
from gcs_ray.contracts.operator import Domain
from gcs_ray.data import sets
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec
from gcs_ray.training.loop import train
from gcs_ray.training.recipe import Recipe

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 8, 8), dtype=np.uint8)
SPEC = {"trials": 4, "measurements": [{"kind": "identity"}]}
PHANTOM = {"kind": "phantom", "shape": [8, 8]}


class Album(Signal):
    """Goes round some of the images, or draws noise if it is given none."""

    first: int = 0
    count: int = 0
    stream: int = 0
    gain: float = 1.0

    @property
    def uses_network(self):
        return False

    def own_domain(self):
        return Domain((8, 8))

    def draw(self, prior, keys):
        if not self.count:
            return Truth(self.gain * keys.split(self.stream).uniform(64), prior.shape)
        return Truth(torch.tensor(PIXELS.reshape(-1, 64) / 255)[self.first + keys.trial % self.count], prior.shape)


def album(**options):
    return {"kind": Album, **options}


def dataset(data, **options):
    return {"kind": "dataset", "data": data, **options}


def run(**spec):
    return gcs_ray.run(SPEC | spec, "out", local=True)


def tuned(*signals):
    """Tunes on the first of two signals, or on the first trials of one."""
    named = [signal | {"name": name} for signal, name in zip(signals, ("val", "test"), strict=False)]
    tune = {"options": ["alpha"]} | ({"signal": "val"} if len(signals) > 1 else {"trials": 2})
    spec = {"signals": named, "solvers": [{"kind": "tv", "alpha": [0.01, 0.1]}], "tune": tune}
    return make_plan(parse_spec(SPEC | spec, Path.cwd()))


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch, no_figures):
    monkeypatch.chdir(tmp_path)
    for folder, images in (("a", PIXELS[:6]), ("b", PIXELS[6:])):
        Path(folder).mkdir()
        nibabel.save(nibabel.Nifti1Image(images.transpose(1, 2, 0) / 255, np.eye(4)), f"{folder}/t1.nii")


@pytest.mark.parametrize(
    ("signals", "message"),
    [
        ([PHANTOM | {"version": 2}, PHANTOM], "same random numbers"),
        ([PHANTOM | {"ellipses": 9}, PHANTOM], "same random numbers"),
        ([album(gain=3.0), album()], "same random numbers"),
        ([album(count=4), album(first=2, count=4)], "2 of the images"),
        ([album(count=4), dataset(PIXELS[3:])], "1 of the images"),
        ([dataset(PIXELS[:4] / 255), dataset(PIXELS[1:].transpose(1, 2, 0), axes="hwn")], "3 of the images"),
        ([dataset("a", index=1), dataset("a", index=2)], "1 of the groups.*'t1.nii'"),
        ([dataset("a", groups=list("pppqqq")), dataset("b", groups=list("qrrrrr"))], "1 of the groups.*'q'"),
        ([dataset("a")], "leaves no group to report on"),
        ([album(count=3)], "repeats itself: 1 of the images"),
        ([dataset(PIXELS[[0, 0, 0, 1]], groups="item")], "repeats itself"),
    ],
)
def test_tuning_on_what_is_reported_is_refused(signals, message):
    with pytest.raises(InputError, match=message):
        tuned(*signals)


@pytest.mark.parametrize(
    "signals",
    [
        [PHANTOM],
        [album()],
        [album(stream=1), album()],
        [album(count=4), album(first=4, count=4)],
        [PHANTOM, dataset(PIXELS)],
        [dataset("a"), dataset("b")],
        [dataset("a", groups="item")],
        [dataset(np.concatenate([0 * PIXELS[:1], part])) for part in (PIXELS[:6], PIXELS[6:])],
    ],
)
def test_independent_signals_are_accepted(signals):
    assert tuned(*signals).tuning_groups


def test_large_sets_are_compared_once(large, monkeypatch):
    tuned(dataset("a"), dataset("b"))
    read, checked = [], sets.checked
    monkeypatch.setattr(sets, "checked", lambda values, name: read.append(values.size) or checked(values, name))
    assert tuned(dataset("a"), dataset("b")).tuning_groups
    assert sum(read) <= 2 * PIXELS[0].size


@pytest.mark.parametrize(("signal", "count"), [(dataset("b"), 3), (dataset("b", index=1), 1), (album(count=3), 3)])
def test_a_mixture_may_not_be_fitted_to_what_is_reported(signal, count):
    with pytest.raises(InputError, match=f"is fitted to {count} of the images"):
        run(networks=[{"kind": "mixture", "data": PIXELS[:9]}], signals=[signal], solvers=[{"kind": "exact"}])
    others = np.random.default_rng(1).random((9, 8, 8))
    assert run(networks=[{"kind": "mixture", "data": others}], signals=[signal], solvers=[{"kind": "exact"}]).computed


@pytest.mark.parametrize("data", "ab")
def test_a_decoders_own_training_set_is_pointed_out(data, capsys):
    train(PIXELS[:6] / 255, Path("vae.safetensors"), Recipe(latent=2, hidden=(4,), epochs=1))
    run(networks=[{"kind": "pretrained", "id": "vae.safetensors"}], signals=[dataset(data, representation=False)])
    assert ("was trained on 6 of the images" in capsys.readouterr().err) == (data == "a")
