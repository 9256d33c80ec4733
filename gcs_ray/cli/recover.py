"""`gcs-ray recover`."""

import tomllib
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from gcs_ray.cli.network_options import DENOISER_HELP, NETWORK_HELP, load_network, network_options, sizes
from gcs_ray.core.errors import InputError, command_line_spelling, option, require_choice

if TYPE_CHECKING:
    from gcs_ray.core.prior import Prior
    from gcs_ray.recovery.files import Measured

_LINES: dict[str, Any] = {"multiple": True, "metavar": "NAME=VALUE"}


def _table(_context: click.Context, _option: click.Parameter, lines: tuple[str, ...]) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(lines))
    except tomllib.TOMLDecodeError:
        raise click.BadParameter("each must be a line of a spec, such as restarts=3 or 'basis=\"dct\"'") from None


def _check(acquisition: dict[str, Any], out: Path) -> None:
    needs = {
        "mask": ("basis", "coils"),
        "centred": ("basis", "coils"),
        "scale": ("basis",),
        "operator_args": ("operator",),
    }
    for name, needed in needs.items():
        if name in acquisition and not acquisition.keys() & needed:
            raise click.UsageError(f"--{name.replace('_args', '-arg')} needs --{' or --'.join(needed)}")
    if len(acquisition.keys() & {"matrix", "basis", "coils", "operator"}) != 1:
        raise click.UsageError("say how the signals were measured, by one of --matrix, --basis, --coils and --operator")
    if out.suffix != ".npz":
        raise click.UsageError(f"--out must name an .npz file, not {out}")


def _prior(measured: "Measured", options: dict[str, Any]) -> "Prior | None":
    """None for k-space without a network, since k-space itself shows the form of the images."""
    from gcs_ray.recovery.recover import absent_prior

    if options["network"] != "none":
        return load_network(**options)
    for name in ("weights", "weights_key", "latent_shape", "args", "precision", *["shape"] * bool(measured.coils)):
        if options[name] is not None:
            raise InputError(f"{option(name)} has no meaning without a network")
    if measured.coils:
        return None
    return absent_prior(None, sizes(options["shape"], "--shape") or measured.shown_shape(), options["device"])


@click.command(epilog=f"{NETWORK_HELP} {DENOISER_HELP} It is none for the solvers adjoint, tv and lasso.")
@network_options
@click.argument("measurements")
@click.option("--out", required=True, type=click.Path(dir_okay=False, path_type=Path), help="The .npz file to write.")
@click.option("--overwrite", is_flag=True, help="Replace --out if it exists and is none of the inputs.")
@click.option("--matrix", metavar="FILE", help="A, of shape (m, n), or (B, m, n) for one A a signal.")
@click.option("--basis", help="A is rows of this orthonormal basis: pixel, dct-2d, dft-2d..., or a file.")
@click.option(
    "--coils",
    "--maps",
    metavar="FILE",
    callback=lambda _context, _option, text: int(text) if text and text.isdecimal() else text,
    help="MEASUREMENTS is k-space, from coils with these sensitivity maps; 1 for one flat coil.",
)
@click.option(
    "--mask", metavar="FILE", help="Which rows: a mask, or their numbers.  [default: all; for k-space, all but zeros]"
)
@click.option(
    "--centred/--no-centred", default=None, help="Whether frequency zero is in the middle of mask and spectra."
)
@click.option("--scale", type=float, show_default="1", help="A factor on those rows.")
@click.option("--operator", metavar="FILE.py:NAME", help="A is this linear torch function of signals.")
@click.option("--operator-arg", "operator_args", callback=_table, help="A keyword argument of it.", **_LINES)
@click.option("--magnitude", is_flag=True, help="The measurements are |A x|.")
@click.option(
    "--noise",
    type=float,
    help="Expected norm of one signal's noise, by which its fit is judged, or a sampler weighs b.",
)
@click.option("--solver", help="A kind of solver, as in a spec.  [default: lm; dps for a denoiser; tv for none]")
@click.option("--set", "settings", callback=_table, help="An option of the solver, such as restarts=3.", **_LINES)
@click.option("--seed", default=0, help="Seed of the starts or draws.")
@click.option("--device", default="cpu", help="Where to solve: cpu, cuda, cuda:1...")
@command_line_spelling()
def recover(
    measurements: str, out: Path, overwrite: bool, solver: str | None, settings: dict[str, Any], **options: Any
) -> None:
    """Recover signals from your own measurements, under a decoder or a denoising prior, or by a baseline.

    MEASUREMENTS holds b, of shape (m,) or (B, m): a file of arrays (data.mat:name picks one of several), an
    image, or a folder of images. With --basis it may hold whole images or spectra, masked or not. With --coils
    it holds k-space, as coils x height x width or with slices before those.
    """
    names = "matrix", "basis", "coils", "mask", "centred", "scale", "operator", "operator_args"
    given = {name: options.pop(name) for name in names}
    acquisition = {name: value for name, value in given.items() if value not in (None, {})}
    _check(acquisition, out)

    from gcs_ray.core.parse import parse
    from gcs_ray.core.registry import find_kind
    from gcs_ray.data.destination import require_writable
    from gcs_ray.data.images import is_image
    from gcs_ray.recovery.files import Measured, describe, write_recovery
    from gcs_ray.recovery.kspace import recover_kspace
    from gcs_ray.recovery.recover import default_solver
    from gcs_ray.recovery.recover import recover as recover_signals

    source = "images" if Path(measurements).is_dir() or is_image(Path(measurements)) else "measurements"
    measured = parse(
        Measured, acquisition | {source: measurements}, spell=lambda f: "MEASUREMENTS" if f == source else option(f)
    )
    if out.exists() and measured.is_read_from(out):
        raise InputError(f"{out} is one of the inputs; choose another --out")
    if out.exists() and not overwrite:
        raise InputError(f"{out} exists; choose another --out, or give --overwrite")
    require_writable(out)

    common = {name: options.pop(name) for name in ("magnitude", "noise", "seed")}
    decoder = _prior(measured, options)
    solver = solver or (default_solver(decoder) if decoder else "tv")
    known = find_kind("solver", solver, "--solver").model_fields.keys() - {"kind", "name", "version", "networks"}
    for name in settings:
        require_choice("--set", name, known)
    settings |= common
    if measured.coils:
        arrays = (measured.measurements or measured.images, measured.coils, measured.mask)
        kspace, maps, mask = (getattr(given, "value", given) for given in arrays)
        settings |= {"mask": mask, "centred": measured.centred, "device": options["device"]}
        result = recover_kspace(kspace, maps, solver, decoder=decoder, **settings)
        shape = result.x.shape[-2:]
    else:
        assert decoder
        operator, readings = measured.readings(decoder.info, settings["magnitude"])
        results = {
            reading: recover_signals(decoder, operator, b, solver, **settings) for reading, b in readings.items()
        }
        (reading, result), shape = min(results.items(), key=lambda item: item[1].residual.sum()), decoder.shape
        if reading:
            click.echo(
                f"The spectra were taken as {reading}, which fits better than the other convention for centring."
            )
    write_recovery(result, shape, out)
    click.echo("\n".join(describe(result)))
    click.echo(
        f"x, {'spread, ' * (result.spread is not None)}z, residual, status, iterations and estimated_error are in {out}"
    )
