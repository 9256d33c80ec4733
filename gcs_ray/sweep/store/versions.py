"""Which revision of the draws, and of each kind, a sweep goes on with.

All curves of a plan have the same revision of each, so that no figure mixes two and all comparisons stay paired. An
older one is kept only while everything that uses it is finished, since only the current one can be computed.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from gcs_ray.core.errors import InputError
from gcs_ray.core.identity import Identity
from gcs_ray.sweep.spec.curve import Curve
from gcs_ray.sweep.spec.plan import Plan
from gcs_ray.sweep.store.history import History


def _revisions(curve: Curve, identity: Identity) -> dict[str, int]:
    """By the name that a message gives to what is revised."""
    kinds = {f"the {entry.section} {entry.kind!r}": identity.revisions[entry.section] for entry in curve.entries}
    return {"the random draws": identity.revisions["draws"], **kinds}


def _older_identities(plan: Plan, history: History) -> list[list[Identity]]:
    """For each curve. One that lost in tuning has no rows, so it takes the revisions of those that it lost to."""
    older = [history.other_versions(curve) for curve in plan.curves]
    for contest in plan.contests:
        rivals = np.searchsorted(plan.first_cells, contest.reported, "right") - 1
        revisions = {tuple(one.revisions.items()): one.revisions for index in rivals for one in older[index]}
        for index in rivals:
            known = [one.revisions for one in older[index]]
            own = plan.curves[index].identity
            older[index] += [replace(own, revisions=one) for one in revisions.values() if one not in known]
    return older


def _finished_versions(plan: Plan, history: History, missing_in: Callable[[Plan], np.ndarray]) -> list[list[Curve]]:
    """For each curve, the older versions that lack nothing, newest first; none if the current one lacks nothing."""
    older = zip(plan.curves, _older_identities(plan, history), strict=True)
    versions = [[curve, *(replace(curve, identity=one) for one in identities)] for curve, identities in older]
    if all(len(one) == 1 for one in versions):
        return [[] for _ in versions]
    everything = replace(plan, curves=tuple(version for one in versions for version in one))
    missing = missing_in(everything)
    is_finished = iter([not missing[everything.cells(index)].any() for index in range(len(everything.curves))])
    finished = [[version for version in one if next(is_finished)] for one in versions]
    newest_first = [sorted(one, key=lambda curve: -sum(curve.identity.revisions.values())) for one in finished]
    return [[] if one and one[0] is curve else one for curve, one in zip(plan.curves, newest_first, strict=True)]


def keep_finished_versions(plan: Plan, history: History, missing_in: Callable[[Plan], np.ndarray]) -> Plan:
    """The plan, with the stored revisions wherever they need no more work. `missing_in` tells what a plan lacks."""
    finished = _finished_versions(plan, history, missing_in)
    least: dict[str, int] = {}
    while any(finished):
        chosen = [
            next(
                (old for old in older if all(least.get(p, 0) <= n for p, n in _revisions(old, old.identity).items())),
                curve,
            )
            for curve, older in zip(plan.curves, finished, strict=True)
        ]
        before = dict(least)
        for curve in chosen:
            least |= {part: max(least.get(part, 0), n) for part, n in _revisions(curve, curve.identity).items()}
        if least == before:
            return replace(plan, curves=tuple(chosen))
    return plan


def refuse_newer_versions(plan: Plan, history: History, where: str) -> None:
    for curve in plan.curves:
        ours = _revisions(curve, curve.identity)
        for identity in history.other_versions(curve):
            for part, number in _revisions(curve, identity).items():
                if number > ours[part]:
                    raise InputError(
                        f"{where} was computed with revision {number} of {part}, and revision {ours[part]} is "
                        "installed here; upgrade, or choose another --out"
                    )


def what_changed(plan: Plan, history: History, missing: np.ndarray) -> str:
    """Why some of the `missing` trials are computed although the output has them; empty if none is."""
    changes: dict[str, str] = {}
    for index, curve in enumerate(plan.curves):
        ours = _revisions(curve, curve.identity)
        for identity in history.other_versions(curve) if missing[plan.cells(index)].any() else ():
            theirs = _revisions(curve, identity).items()
            changes |= {part: f"{part} (revision {n}, now {ours[part]})" for part, n in theirs if n != ours[part]}
    if not changes:
        return ""
    return (
        f"Changed since the stored trials were computed: {', '.join(changes.values())}. The curves that depend on "
        "that are computed again, beside their old rows; `--all` shows those, and `gcs-ray prune` deletes them."
    )
