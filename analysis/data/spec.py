"""What the specs stored in some outputs ask of their analysis: the figures, their style, and what success is."""

from collections.abc import Mapping
from typing import Any

from gcs_analysis.data.own_laws import StoredLaw
from gcs_ray.options.adaptive import Adaptive
from gcs_ray.options.figure import Figure
from gcs_ray.options.laws import LAW_PREDICTS, law_name
from gcs_ray.options.parse import parse
from gcs_ray.options.style import Style
from gcs_ray.storage.output import MANIFEST, Output
from gcs_ray.storage.scores import RELATIVE_ERRORS, SuccessRule


def spec_of(output: Output) -> dict[str, Any]:
    """The latest spec, with its defaults filled in; empty if the output holds only result files."""
    spec: dict[str, Any] = output.read_record(MANIFEST).get("spec", {})
    return spec


def spec_figures(outputs: list[Output]) -> list[Figure]:
    """The figures of all the specs. If two specs use one name, the first spec's figure has it.

    A law that is a user's function is replaced by its stored values.
    """
    figures: dict[str, Figure] = {}
    for output in outputs:
        for number, options in enumerate(spec_of(output).get("figures") or [], 1):
            if (law := options.get("law")) and law not in LAW_PREDICTS:
                records = (
                    other.read_record(MANIFEST).get("laws", {}).get(options.get("name", "figure")) for other in outputs
                )
                options = options | {"law": StoredLaw(law_name(law), list(filter(None, records)))}
            figure = parse(Figure, options)
            name = f"figure-{number}" if figure.name == "figure" and number > 1 else figure.name
            figures.setdefault(name, figure.model_copy(update={"name": name}))
    return list(figures.values())


def spec_style(outputs: list[Output]) -> Style:
    """The style of the first spec that has one."""
    return parse(Style, next(filter(None, (spec_of(output).get("style") for output in outputs)), {}))


def adaptive_rule(outputs: list[Output]) -> Adaptive | None:
    """The `[adaptive]` table of the first spec that has one."""
    return next((Adaptive(**rule) for output in outputs if (rule := spec_of(output).get("adaptive"))), None)


def success_options(rule: SuccessRule, asked: Mapping[str, Any]) -> dict[str, Any]:
    """`on` and `threshold` as the user asked for them, or else as the `rule` has them."""
    options = {"on": asked.get("on", rule.on)}
    if "threshold" in asked:
        options["threshold"] = asked["threshold"]
    elif options["on"] == rule.on or {options["on"], rule.on} <= set(RELATIVE_ERRORS):
        # Otherwise the rule's threshold is for a score in other units.
        options["threshold"] = rule.threshold
    return parse(SuccessRule, options).model_dump()


def spec_success(outputs: list[Output], asked: Mapping[str, Any]) -> dict[str, Any]:
    """`on` and `threshold` as the user asked, or else from the adaptive rule or the first figure that sets them."""
    default = SuccessRule()
    special = (f for f in spec_figures(outputs) if (f.threshold, f.on) != (default.threshold, default.on))
    return success_options(adaptive_rule(outputs) or next(special, default), asked)
