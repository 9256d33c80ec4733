"""`gcs-ray inspect`."""

from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from gcs_ray.cli.network_options import NETWORK_HELP, load_network, network_options
from gcs_ray.core.errors import command_line_spelling

_COUNT = click.IntRange(min=1)


def _list_option(flag: str, entry: click.ParamType, text: str) -> Callable[..., Any]:
    def split(context: click.Context, option: click.Parameter, value: str | None) -> tuple[Any, ...]:
        parts = () if value is None else value.split(",")
        return tuple(sorted({entry.convert(part, option, context) for part in parts}))

    return click.option(flag, callback=split, metavar="N,N", help=text)


@click.command(epilog=NETWORK_HELP)
@network_options
@click.option("--basis", default="dct", help="What coherence is against: a name, or a unitary matrix's file.")
@click.option(
    "--out",
    default="inspection",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    help="The folder for pictures, tables and arrays.",
)
@click.option(
    "--pairs",
    type=_COUNT,
    show_default="200, fewer for a large decoder",
    help="Pairs of regions behind the lower bound on coherence.",
)
@click.option("--wdc", is_flag=True, help="Measure the WDC deviation of each ReLU layer.")
@click.option("--landscape", is_flag=True, help="Draw the loss on a plane of latents, with its spurious point.")
@click.option("--mask", type=_COUNT, metavar="M", help="Export M rows sampled by local coherence, as .npy files.")
@_list_option("--m", _COUNT, "Plot Gen-RIP, RRIC and Proposition A.7 at these numbers of measurements.")
@click.option(
    "--sampler",
    default="uniform",
    type=click.Choice(["uniform", "bernoulli", "gaussian"]),
    help="The operators for --m: rows of the basis, or Gaussian matrices.",
)
@_list_option(
    "--expansions",
    click.FloatRange(min=0, min_open=True),
    "Plot the WDC deviation of Gaussian layers at these ratios n / k.",
)
@_list_option("--k", _COUNT, "The k of those layers, if not the network's.")
@_list_option("--outputs", _COUNT, "Plot the coherence under a Gaussian last layer at these heights n.")
@click.option("--trials", default=3, type=_COUNT, help="Random draws at each point of a plot.")
@click.option("--steps", default=50, type=click.IntRange(min=0), help="Steps of ascent for the WDC and RRIC.")
@click.option("--seed", default=0, type=click.IntRange(min=0), help="Seed of the latents and operators.")
@command_line_spelling()
def inspect(**options: Any) -> None:
    """Check a decoder, and measure its coherence and other diagnostics.

    The exit status is 2 if the decoder is not fit to use.
    """
    if options["k"] and not options["expansions"]:
        raise click.UsageError("--k has no effect without --expansions")
    if options["sampler"] != "uniform" and not options["m"]:
        raise click.UsageError("--sampler has no effect without --m")

    from gcs_ray.cli.inspection import findings
    from gcs_ray.priors.networks.decoder import Decoder

    request = findings.Request(**{field.name: options.pop(field.name) for field in fields(findings.Request)})
    if not isinstance(decoder := load_network(**options), Decoder):
        raise click.UsageError("inspect is for decoders, and this NETWORK is a denoising prior")
    findings.inspect(decoder, request, click.echo)
