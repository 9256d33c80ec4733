"""A diffusers model from the Hugging Face hub or a folder, packed into one archive that can travel to any worker."""

import io
import json
import re
import zipfile
from importlib import import_module, util
from pathlib import Path
from typing import Any

from gcs_ray.runtime.errors import InputError

CONFIG, SCHEDULE = "config.json", "scheduler_config.json"
AUTOENCODER, UNET = "AutoencoderKL", "UNet2DModel"
# In order of preference. diffusers reads the second without running any code in it.
_WEIGHTS = ("diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin")
_BETA_SCHEDULES = ("linear", "scaled_linear", "squaredcos_cap_v2", "sigmoid", "laplace")
# Options, with their defaults, that gcs-ray once ignored. See `pack`.
_ONCE_IGNORED = {"clip_sample_range": 1, "thresholding": False, "latents_mean": None, "latents_std": None}
HUB_NAME = re.compile(r"(?P<repository>\w[\w.-]*/\w[\w.-]*)(?:/(?P<part>\w[\w.-]*))?(?:@(?P<revision>[\w./-]+))?")


def require_diffusers() -> None:
    """Raise InputError unless diffusers is installed, and with it the hub's client. Neither is imported."""
    if util.find_spec("diffusers") is None:
        raise InputError(
            "diffusers is not installed. It comes with the extra 'diffusion', here and on every worker: "
            "in a clone of gcs-ray, run pip install '.[diffusion]'"
        )


def _read_json(path: Path) -> dict[str, Any]:
    """Without the entries that only say where and by which version it was saved."""
    try:
        config = json.loads(path.read_text("utf-8-sig"))
        return {name: value for name, value in config.items() if not name.startswith("_") or name == "_class_name"}
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"{path} cannot be read as a configuration: {error}") from None


def _check_unet(config: dict[str, Any], schedule: dict[str, Any]) -> None:
    inputs, outputs = config.get("in_channels", 3), config.get("out_channels", 3)
    has_betas = schedule.get("trained_betas") or schedule.get("beta_schedule") in _BETA_SCHEDULES
    has_other_levels = schedule.get("use_flow_sigmas") or schedule.get("snr_shift_scale", 1) != 1
    faults = {
        "needs a class label": config.get("num_class_embeds") or config.get("class_embed_type"),
        # With twice the channels, the second half is a variance. With fewer, some of its input is a condition.
        f"takes {inputs} channels and returns {outputs}": outputs not in (inputs, 2 * inputs),
        f"was not trained on a schedule of betas, as DDPM is, but with {schedule.get('_class_name')}": (
            config.get("time_embedding_type") == "fourier" or not has_betas or has_other_levels
        ),
        "takes continuous timesteps": schedule.get("timestep_type", "discrete") != "discrete",
    }
    for fault in filter(faults.get, faults):
        raise InputError(f"this model {fault}; wrap it in a denoiser of your own, and give that as factory")
    if schedule.get("prediction_type", "epsilon") not in ("epsilon", "v_prediction", "sample"):
        raise InputError(f"its prediction_type {schedule['prediction_type']!r} is not epsilon, v_prediction or sample")


def _configurations(folder: Path) -> tuple[Path, dict[str, dict[str, Any]]]:
    """The folder that holds the weights, and the configurations by their file names."""
    home = folder / "unet" if (folder / "unet" / CONFIG).is_file() else folder
    if not (home / CONFIG).is_file():
        raise InputError(f"it holds neither {CONFIG} nor unet/{CONFIG}, so it is not a model that diffusers saved")
    config = _read_json(home / CONFIG)
    if config.get("_class_name") == AUTOENCODER:
        return home, {CONFIG: config}
    pipeline = folder if home != folder or folder.name != "unet" else folder.parent
    if config.get("_class_name") != UNET or any((pipeline / part).is_dir() for part in ("vae", "vqvae")):
        raise InputError(
            f"it must be a {UNET} that works on pixels, or an {AUTOENCODER}; this is a {config.get('_class_name')}"
            f"{' that works on latents' * (config.get('_class_name') == UNET)}"
        )
    places = [path for path in (pipeline / "scheduler" / SCHEDULE, pipeline / SCHEDULE) if path.is_file()]
    if not places:
        raise InputError(f"it holds no {SCHEDULE}, which says how the model was trained; save the whole pipeline")
    _check_unet(config, schedule := _read_json(places[0]))
    return home, {CONFIG: config, SCHEDULE: schedule}


def pack(folder: Path) -> bytes:
    """The archive of a saved pipeline or model. The same model gives the same bytes, wherever it lies."""
    home, configurations = _configurations(folder)
    weights = next((home / name for name in _WEIGHTS if (home / name).is_file()), None)
    if weights is None:
        raise InputError(f"it holds no weights: neither {' nor '.join(_WEIGHTS)}")
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        for name, configuration in configurations.items():
            if any(configuration.get(key, default) != default for key, default in _ONCE_IGNORED.items()):
                configuration["_revision"] = 2  # Another digest, so that results from then are not taken as current.
            archive.writestr(zipfile.ZipInfo(name), json.dumps(configuration, sort_keys=True))
        archive.writestr(zipfile.ZipInfo(weights.name), weights.read_bytes())
    return buffer.getvalue()


def download(repository: str, part: str | None, revision: str | None) -> tuple[Path, str]:
    """The model's folder in the hub's cache, and its commit. The weights are fetched only if the model will do."""
    hub = import_module("huggingface_hub")

    def fetch(patterns: list[str], commit: str | None) -> Path:
        try:
            return Path(hub.snapshot_download(repository, revision=commit, allow_patterns=patterns))
        except (OSError, ValueError, hub.errors.HfHubHTTPError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"it is not a folder here, and the Hugging Face hub did not give it: {cause}") from None

    snapshot = fetch(["*.json"], revision)
    folder = snapshot / (part or "")
    home = _configurations(folder)[0]
    for name in _WEIGHTS:
        if not any((home / known).is_file() for known in _WEIGHTS):
            fetch([(home / name).relative_to(snapshot).as_posix()], snapshot.name)
    return folder, snapshot.name


def configuration(content: bytes, name: str = CONFIG) -> dict[str, Any]:
    """One of the configurations in an archive from `pack`."""
    try:
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            found: dict[str, Any] = json.loads(archive.read(name))
    except (zipfile.BadZipFile, KeyError, ValueError):
        raise InputError("name the folder that diffusers saved, not a file in it") from None
    return found
