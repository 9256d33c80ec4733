"""The models of diffusers, as priors."""

import json
import pickle
import shutil

import numpy as np
import pytest
import torch

import gcs_ray
from gcs_ray import InputError, load_prior
from gcs_ray.sweep.spec.plan import make_plan
from gcs_ray.sweep.spec.reading import parse_spec, read_spec
from gcs_ray.sweep.spec.snapshot import snapshot
from gcs_ray.testing import check_kind

diffusers = pytest.importorskip("diffusers")
hub = pytest.importorskip("huggingface_hub")
skimage = pytest.importorskip("skimage")

CIFAR, AUTOENCODER = "google/ddpm-cifar10-32", "stabilityai/sd-vae-ft-mse"
SMALL = {"sample_size": 8, "block_out_channels": (4, 4), "norm_num_groups": 2, "layers_per_block": 1}
IMAGES = np.random.default_rng(0).random((3, 3, 8, 8))


def save_pipeline(folder, seed=0, unet=(), safe=True, **schedule):
    torch.manual_seed(seed)
    blocks = {"down_block_types": ["DownBlock2D"] * 2, "up_block_types": ["UpBlock2D"] * 2, "add_attention": False}
    pipeline = diffusers.DDPMPipeline(
        diffusers.UNet2DModel(**SMALL, **blocks, **dict(unet)), diffusers.DDPMScheduler(**schedule)
    )
    pipeline.save_pretrained(folder, safe_serialization=safe)
    return pipeline


def spec_of(network, **changes):
    spec = {"m": [40], "networks": [{"kind": "diffusion", **network}], "measurements": [{"kind": "gaussian"}]}
    return spec | {"solvers": [{"kind": "dps", "steps": 2}]} | changes


@pytest.fixture
def cached(monkeypatch):
    """Skips the test unless a model is in the hub's cache, and keeps the client from the network."""
    monkeypatch.setattr(hub.constants, "HF_HUB_OFFLINE", True)

    def require(name):
        if not isinstance(hub.try_to_load_from_cache(name, "diffusion_pytorch_model.safetensors"), str):
            pytest.skip(f"{name} has not been downloaded")

    return require


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"prediction_type": "v_prediction", "beta_schedule": "squaredcos_cap_v2", "clip_sample": False},
        {"prediction_type": "sample", "safe": False},
        {"variance_type": "learned_range", "unet": {"out_channels": 6}, "clip_sample": False},
        {"clip_sample_range": 1.5},
        {"thresholding": True, "sample_max_value": 3.0, "dynamic_thresholding_ratio": 0.9},
        {"unet": {"time_embedding_type": "learned", "num_train_timesteps": 1000}},
    ],
)
def test_the_denoiser_is_diffusers_own_estimate_of_the_image(tmp_path, options):
    pipeline, prior = save_pipeline(tmp_path, **options), load_prior("diffusion", id=tmp_path)
    for time in (0, 300, 900):
        share, x = float(pipeline.scheduler.alphas_cumprod[time]), torch.randn(2, 3, 8, 8)
        expected = pipeline.scheduler.step(pipeline.unet(x, time).sample, time, x).pred_original_sample
        found = prior.denoise((x / share**0.5 + 1).flatten(1) / 2, (1 / share - 1) ** 0.5 / 2)
        torch.testing.assert_close(found, (expected.flatten(1) + 1) / 2, atol=2e-3, rtol=1e-3)


def test_the_weights_and_not_their_place_are_the_identity(tmp_path):
    def cell(folder):
        return make_plan(parse_spec(spec_of({"id": folder}), tmp_path)).cell_ids

    save_pipeline(tmp_path / "a")
    shutil.copytree(tmp_path / "a", tmp_path / "copy")
    save_pipeline(tmp_path / "weights", seed=1)
    save_pipeline(tmp_path / "schedule", beta_end=0.01)
    assert cell("a") == cell("copy") == cell("a/unet")
    assert len({cell("a"), cell("weights"), cell("schedule")}) == 3


def test_the_model_travels_to_workers_and_in_jobs(tmp_path):
    save_pipeline(tmp_path / "tiny")
    plan = make_plan(parse_spec(spec_of({"id": "tiny"}), tmp_path))
    sent, job = pickle.dumps(plan.curves[0]), snapshot(plan.spec, tmp_path / "job")
    shutil.rmtree(tmp_path / "tiny")
    again = make_plan(read_spec(job))
    assert again.cell_ids == plan.cell_ids and again.curves[0].network.label == "tiny"
    assert pickle.loads(sent).network.build(gcs_ray.Keys.of(0)).shape == (3, 8, 8)


def test_a_sweep_and_the_command(sweep):
    save_pipeline(sweep.folder / "tiny")
    np.save(sweep.folder / "images.npy", IMAGES)
    solvers = [{"kind": kind, "steps": 2} for kind in ("dps", "ddnm", "daps")]
    sweep.write(**spec_of({"id": "tiny"}, solvers=solvers, signals=[{"kind": "dataset", "data": "images.npy"}])).run()
    rows = sweep.rows()
    assert len(rows) == 9 and set(rows.status) == {"finished"} and rows[rows.solver == "ddnm"].residual.max() < 1e-9
    words = f"diffusion:{sweep.folder / 'tiny'}", sweep.folder / "images.npy", "--basis", "pixel", "--solver", "ddnm"
    result = sweep.command("recover", *words, "--set", "steps=2", "--out", sweep.folder / "x.npz")
    assert result.exit_code == 0, result.output
    np.testing.assert_allclose(np.load(sweep.folder / "x.npz")["x"], IMAGES, atol=1e-6)


def test_the_manuals_how_to_runs(sweep, manual, monkeypatch):
    """With a small model in the place of the hub's."""
    monkeypatch.chdir(sweep.folder)
    code, spec = (manual("how-to/denoising-priors.md").blocks(language)[0] for language in ("python", "toml"))
    exec(code, {})
    save_pipeline(sweep.folder / "tiny")
    spec = spec.replace(f'"{CIFAR}"', '"tiny"\nshape = [3, 32, 32]').replace('"dps"', '"dps"\nsteps = 2')
    sweep.spec.write_text(spec.replace("m = [600]", "m = [60]"))
    sweep.run()
    assert sweep.rows().groupby("solver").psnr.count().to_dict() == {"dps": 3, "lasso": 3}


def test_an_autoencoder_is_a_decoder(tmp_path, trials):
    torch.manual_seed(0)
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    model = diffusers.AutoencoderKL(**SMALL, **blocks, latent_channels=2, scaling_factor=0.5)
    model.save_pretrained(tmp_path / "vae")
    prior, z = load_prior("diffusion", id=tmp_path / "vae", shape=[3, 4, 8]), torch.randn(2, 2, 2, 4)
    torch.testing.assert_close(prior.decode(z.flatten(1)), (model.decode(2 * z).sample.flatten(1) + 1) / 2)
    check_kind(
        "network", {"kind": "diffusion", "id": tmp_path / "vae"}, solvers=[{"kind": "adam", "max_iterations": 2}]
    )
    solvers = [{"kind": "lm", "restarts": 0}, {"kind": "ilo", "restarts": 0, "steps": 10, "lr": 0.1}]
    signals = [{"kind": "dataset", "data": IMAGES[..., :4, :4], "representation": False}]
    rows = trials(**spec_of({"id": "vae", "shape": [3, 4, 4]}, solvers=solvers, signals=signals, trials=1))
    assert rows.residual[1] < 0.9 * rows.residual[0]


def test_an_autoencoders_latents_are_scaled_by_channel_as_in_the_pipeline_of_sdxl(tmp_path):
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    statistics = {"scaling_factor": 0.5, "latents_mean": [1.0, -2.0], "latents_std": [0.3, 4.0]}
    model = diffusers.AutoencoderKL(**SMALL, **blocks, **statistics, latent_channels=2)
    model.save_pretrained(tmp_path)
    z = torch.linspace(-2, 2, 32).view(1, 2, 4, 4)
    expected = model.decode(torch.stack([0.6 * z[:, 0] + 1, 8 * z[:, 1] - 2], 1)).sample
    found = load_prior("diffusion", id=tmp_path).decode(z.flatten(1))
    torch.testing.assert_close(found, (expected.flatten(1) + 1) / 2)


def test_refusals(tmp_path, cached):
    def refuses(message, network, **changes):
        with pytest.raises(InputError, match=message):
            make_plan(parse_spec(spec_of(network, **changes), tmp_path))

    save_pipeline(tmp_path / "tiny")
    save_pipeline(tmp_path / "labelled", unet={"num_class_embeds": 3})
    refuses("needs a class label", {"id": "labelled"})
    save_pipeline(tmp_path / "conditioned", unet={"in_channels": 6})
    refuses("takes 6 channels and returns 3", {"id": "conditioned"})
    shutil.copytree(tmp_path / "tiny", tmp_path / "other")
    for message, scheduler in (
        ("continuous", diffusers.EulerDiscreteScheduler(timestep_type="continuous", prediction_type="v_prediction")),
        ("not trained on a schedule of betas", diffusers.IPNDMScheduler()),
        ("not trained on a schedule of betas", diffusers.DPMSolverMultistepScheduler(use_flow_sigmas=True)),
    ):
        scheduler.save_pretrained(tmp_path / "other/scheduler")
        refuses(message, {"id": "other"})
    refuses("not a model that diffusers saved", {"id": "."})
    refuses("not a file in it", {"id": "tiny/unet/diffusion_pytorch_model.safetensors"})
    refuses("not a folder here, and the Hugging Face hub did not give it", {"id": "models/tiny"})
    refuses("multiples of 2", {"id": "tiny", "shape": [3, 7, 7]})
    refuses("for values from 0 to 1", {"id": "tiny"}, signals=[{"kind": "dataset", "data": IMAGES, "range": [-1, 1]}])
    refuses("for values from 0 to 1", {"id": "tiny"}, signals=[{"kind": "dataset", "data": 1e-4 * IMAGES}])
    refuses("needs a mixture", {"id": "tiny"}, solvers=[{"kind": "exact"}])
    config = tmp_path / "tiny/unet/config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"layers_per_block": 2}))
    with pytest.raises(InputError, match="weights lack"):
        load_prior("diffusion", id=tmp_path / "tiny")
    shutil.rmtree(tmp_path / "tiny/scheduler")
    refuses("save the whole pipeline", {"id": "tiny"})


def cat():
    return skimage.transform.resize(skimage.data.chelsea()[:, 75:375], (32, 32)).transpose(2, 0, 1)


@pytest.mark.slow
def test_the_cifar_model_fills_in_a_photograph(cached):
    cached(CIFAR)
    image, is_seen = cat(), np.random.default_rng(0).random((32, 32)) < 0.3
    operator = gcs_ray.subsampled("pixel", image.shape, is_seen, 1.0)
    found = gcs_ray.recover(load_prior("diffusion", id=CIFAR), operator, image[:, is_seen].ravel(), steps=20)
    guessed = np.where(is_seen, image, image.mean((1, 2), keepdims=True))
    assert np.linalg.norm(found.x - image) < 0.6 * np.linalg.norm(guessed - image)


@pytest.mark.slow
def test_stable_diffusions_autoencoder_decodes_as_in_diffusers(cached):
    cached(AUTOENCODER)
    image, model = torch.tensor(cat()).float()[None], diffusers.AutoencoderKL.from_pretrained(AUTOENCODER)
    z = model.encode(2 * image - 1).latent_dist.mean.detach() * model.config.scaling_factor
    prior = load_prior("diffusion", id=AUTOENCODER, shape=[3, 32, 32])
    assert prior.k == 64
    expected = model.decode(z / model.config.scaling_factor).sample.detach()
    torch.testing.assert_close(prior.decode(z.flatten(1)), (expected.flatten(1) + 1) / 2)
