"""What the specs of some sweeps ask of their analysis: which figures, and what counts as success."""

from collections.abc import Mapping
from typing import Any

from gcs_analysis.data.cells import spec_of
from gcs_ray.core.adaptive import Adaptive
from gcs_ray.core.figure import Figure
from gcs_ray.core.output import Output
from gcs_ray.core.parse import parse
from gcs_ray.core.scores import RELATIVE_ERRORS, SuccessRule
from gcs_ray.core.style import Style


def spec_figures(outputs: list[Output]) -> list[Figure]:
    """Where two sweeps use one name, the first has it."""
    figures: dict[str, Figure] = {}
    for output in outputs:
        for number, options in enumerate(spec_of(output).get("figures") or [], 1):
            figure = parse(Figure, options)
            name = f"figure-{number}" if figure.name == "figure" and number > 1 else figure.name
            figures.setdefault(name, figure.model_copy(update={"name": name}))
    return list(figures.values())


def spec_style(outputs: list[Output]) -> Style:
    """That of the first sweep that has one."""
    return parse(Style, next(filter(None, (spec_of(output).get("style") for output in outputs)), {}))


def adaptive_rule(outputs: list[Output]) -> Adaptive | None:
    return next((Adaptive(**rule) for output in outputs if (rule := spec_of(output).get("adaptive"))), None)


def success_options(rule: SuccessRule, asked: Mapping[str, Any]) -> dict[str, Any]:
    """`on` and `threshold`: as asked, or else as in the rule. A threshold for one score says nothing of another."""
    on = asked.get("on", rule.on)
    carries_over = on == rule.on or {on, rule.on} <= set(RELATIVE_ERRORS)
    options = {"on": on} | ({"threshold": rule.threshold} if carries_over else {})
    return parse(SuccessRule, options | {name: asked[name] for name in ("threshold",) if name in asked}).model_dump()


def spec_success(outputs: list[Output], asked: Mapping[str, Any]) -> dict[str, Any]:
    """`success_options`, under the adaptive rule, or else that of the first figure that has one of its own."""
    usual = SuccessRule()
    special = (f for f in spec_figures(outputs) if (f.threshold, f.on) != (usual.threshold, usual.on))
    return success_options(adaptive_rule(outputs) or next(special, usual), asked)
