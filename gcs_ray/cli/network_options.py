"""How a command names one network."""

import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click

from gcs_ray.core.errors import InputError, option

if TYPE_CHECKING:
    from gcs_ray.core.prior import Prior

Command = TypeVar("Command", bound=Callable[..., Any])

NETWORK_HELP = (
    "NETWORK is a shipped network such as mnist-low-coherence, a file from `gcs-ray train`, random widths as in "
    "random:10,250,600, or your own factory as in models.py:Generator."
)
DENOISER_HELP = (
    "It may also be mixture (of Gaussians, for MNIST), mixture:DATA with options in --args, a diffusers model as in "
    "diffusion:google/ddpm-cifar10-32, or your own denoiser as in diffusion:models.py:Denoiser."
)


def sizes(text: str | None, flag: str) -> tuple[int, ...] | None:
    try:
        return None if text is None else tuple(int(part) for part in text.strip("[]()").replace(",", " ").split())
    except ValueError:
        raise InputError(f"{flag} takes whole numbers with commas, such as 100,1,1, not {text!r}") from None


def network_options(command: Command) -> Command:
    """Adds the parameters that `load_network` takes."""
    for decorate in (
        click.option("--precision", type=click.Choice(["float32", "float64"]), help="[default: see the manual]"),
        click.option("--shape", metavar="C,H,W", help="How a flat output forms an image."),
        click.option(
            "--args", metavar="TOML", help="The factory's keyword arguments, as in 'width = 64, tanh = true'."
        ),
        click.option("--latent-shape", metavar="SIZES", help="As in 100,1,1, where the module does not reveal it."),
        click.option("--weights-key", help="The part of the weights file to read, where it holds several."),
        click.option("--weights", metavar="FILE", help="A safetensors file or state dict for the factory's module."),
        click.argument("network"),
    ):
        command = decorate(command)
    return command


def load_network(
    network: str,
    weights: str | None = None,
    weights_key: str | None = None,
    latent_shape: str | None = None,
    args: str | None = None,
    shape: str | None = None,
    precision: str | None = None,
    device: str = "cpu",
) -> "Prior":
    """A random network is the one that a sweep with seed 0 has."""
    from gcs_ray.core.draws import Keys
    from gcs_ray.core.parse import parse
    from gcs_ray.core.registry import find_kind
    from gcs_ray.priors.networks.copies import usable_device

    table: dict[str, Any] = {"weights": weights, "weights_key": weights_key, "precision": precision}
    table |= {"latent_shape": sizes(latent_shape, "--latent-shape"), "shape": sizes(shape, "--shape")}
    try:
        table["args"] = args and tomllib.loads(f"args = {{{args.strip().removeprefix('{').removesuffix('}')}}}")["args"]
    except tomllib.TOMLDecodeError:
        raise InputError(f"--args takes TOML, as in 'width = 64, act = \"relu\"', not {args!r}") from None
    kind, _, source = network.partition(":")
    if kind == "mixture":
        options = table.pop("args") or {}
        table |= {"kind": kind, "data": source or None, **options}
    elif kind == "diffusion":
        table |= {"kind": kind, "factory" if ":" in source and not Path(source).exists() else "id": source}
    elif network.startswith("random:"):
        table |= {"kind": "random", "widths": sizes(network.removeprefix("random:"), "random:")}
    elif ":" in network and not Path(network).exists():
        table |= {"kind": "module", "factory": network}
    else:
        table |= {"kind": "pretrained", "id": network}
    given = {field: value for field, value in table.items() if value is not None}

    def spell(field: str) -> str:
        return "NETWORK" if field in ("id", "factory", "widths", "data") else option(field)

    entry: Any = parse(find_kind("network", table["kind"], "NETWORK"), given, spell=spell)
    if table["kind"] != "module":
        entry.describe()
    prior: Prior = entry.build(Keys.of(0, device=usable_device(device)).split("network"))
    return prior
