"""Without diffusers, every way of reaching one of its models says how to install the extra."""

import json
import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest

import gcs_ray
from gcs_ray.testing import check_kind

ADVICE = "the extra 'diffusion', here and on every worker: in a clone of gcs-ray, run pip install '.[diffusion]'"
HUB_NAME = "google/ddpm-cifar10-32"
SIZES = {"sample_size": 4, "in_channels": 1, "out_channels": 1, "latent_channels": 1, "block_out_channels": [4]}


@pytest.fixture(autouse=True)
def without_diffusers(sweep, monkeypatch):
    """Neither it nor the hub's client can be found or imported. The folders in models/ look like its own."""
    for name in ("diffusers", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.chdir(sweep.folder)
    for folder, model in (("unet-4", "UNet2DModel"), ("vae-4", "AutoencoderKL")):
        Path("models", folder).mkdir(parents=True)
        Path("models", folder, "config.json").write_text(json.dumps(SIZES | {"_class_name": model}))
        Path("models", folder, "scheduler_config.json").write_text(json.dumps({"beta_schedule": "linear"}))
        Path("models", folder, "diffusion_pytorch_model.safetensors").touch()
    np.save("b.npy", np.ones((4, 4)))


def network(model):
    return {"kind": "diffusion", "id": model}


def test_the_extra_that_the_message_names_has_diffusers():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))["project"]
    assert any(need.startswith("diffusers") for need in project["optional-dependencies"]["diffusion"])


@pytest.mark.parametrize("model", [HUB_NAME, "models/unet-4", "models/vae-4"])
def test_from_python(model):
    spec = {"m": [4], "networks": [network(model)], "measurements": [{"kind": "gaussian"}]}
    for call in (
        lambda: gcs_ray.load_prior("diffusion", id=model),
        lambda: gcs_ray.run(spec, out="out", local=True),
        lambda: check_kind("network", network(model)),
    ):
        with pytest.raises(gcs_ray.InputError, match=re.escape(ADVICE)):
            call()


@pytest.mark.parametrize(
    "line",
    [
        "run sweep.toml --local",
        "run sweep.toml --local --dry-run",
        "submit sweep.toml --to slurm --dry-run",
        f"recover diffusion:{HUB_NAME} b.npy --basis pixel --out x.npz",
        "inspect diffusion:models/vae-4",
    ],
)
def test_from_a_command(sweep, line):
    result = sweep.write(networks=[network(HUB_NAME)]).command(*line.split())
    assert result.exit_code == 2 and ADVICE in result.output, result.output


@pytest.mark.parametrize("model", ["models/unet-4", "models/vae-4"])
def test_on_a_worker_and_in_a_replay(sweep, monkeypatch, model):
    sweep.write(networks=[network(model)], trials=1, m=[4])
    with monkeypatch.context() as driver:
        # Reading the spec passes, as on a driver that has diffusers. Building the prior does not.
        driver.setattr("gcs_ray.options.inputs.require_diffusers", lambda: None)
        result = sweep.command("run", sweep.spec, "--out", sweep.out, "--local")
    assert result.exit_code and ADVICE in result.output, result.output
    (row,) = sweep.rows().itertuples()
    assert ADVICE in row.error
    assert ADVICE in sweep.command("replay", sweep.out, row.trial_id).output


def test_a_denoiser_of_your_own_does_not_need_it():
    prior = gcs_ray.load_prior("diffusion", module=lambda x, sigma: x / (1 + sigma[:, None] ** 2), shape=[4])
    np.testing.assert_allclose(gcs_ray.recover(prior, None, np.ones(4), "ddnm", steps=2).x, 1, atol=1e-6)
