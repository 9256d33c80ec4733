"""Within one output a label stands for one thing, so a change of weights, code or options is never taken in silence."""

import json
from collections import defaultdict
from collections.abc import Mapping

from gcs_ray.core.entry import Entry
from gcs_ray.core.errors import InputError
from gcs_ray.core.identity import Options
from gcs_ray.core.inputs import Input
from gcs_ray.core.progress import say
from gcs_ray.core.schema import LABELS
from gcs_ray.sweep.spec.plan import Plan, content_of
from gcs_ray.sweep.store.history import History

_UPDATE = "--update (from Python, update=True)"


def _change(plan: Plan, entry: Entry, field: str, old: Options) -> str:
    new = content_of(entry, plan.opened)
    if field == "files":
        return f"a file that its code opens changed ({', '.join(map(str, plan.opened.get(entry.key, ['it is gone'])))})"
    if isinstance(value := getattr(entry, field, None), Input):
        return f"the content of {field} ({value.reference}) changed"
    for name, argument in value.items() if isinstance(value, dict) else ():
        if isinstance(argument, Input) and old.get(field, {}).get(name) != argument.digest:
            return f"the content of {field}.{name} ({argument.reference}) changed"
    was, now = (json.dumps(one[field], ensure_ascii=False) if field in one else "not set" for one in (old, new))
    return f"{field} was {was} and is now {now}"


def _differences(new: Options, old: Options) -> set[str]:
    return {field for field in old.keys() | new.keys() if old.get(field) != new.get(field)}


def settle_labels(plan: Plan, history: History, where: str, update: bool) -> dict[str, dict[str, str]]:
    """For each section, the label to store for each entry's key. Without `update`, refuses one whose meaning changed.

    A label may gain variants along an axis that the spec lists. An entry that was only renamed keeps its old label.
    """
    for _, identity in history.curves:
        if identity.seed != plan.spec.settings.seed:
            raise InputError(
                f"{where} holds results for seed = {identity.seed}, and the spec now has seed = "
                f"{plan.spec.settings.seed}. Raise trials to get more draws, or choose another --out"
            )
    settled: dict[str, dict[str, str]] = {section: {} for section in LABELS}
    for position, section in enumerate(LABELS):
        meanings: dict[str, dict[str, Options]] = defaultdict(dict)
        for labels, identity in history.curves:
            meanings[labels[position]][identity.keys[position]] = identity.options[section]
        label_of = {key: label for label, variants in meanings.items() for key in variants}
        for family in plan.spec.families[section]:
            stored = {
                e.key: label_of[key] for e in family.variants for key in history.stored_keys(e) if key in label_of
            }
            renamed = {entry.label: stored[entry.key] for entry in family.variants if entry.key in stored}
            for new, old in renamed.items():
                if new != old:
                    say(f"The {section} {new!r} is stored as {old!r}, and keeps that name.")
            for entry in family.variants:
                label = settled[section][entry.key] = stored.get(entry.key, renamed.get(entry.label, entry.label))
                if update or entry.key in stored or label not in meanings:
                    continue
                # A variant is known if another of its family is, since they differ only along the family's axes.
                if label in stored.values():
                    continue
                content = content_of(entry, plan.opened)
                nearest = min(meanings[label].values(), key=lambda old: len(_differences(content, old) - family.axes))
                if changed := sorted(_differences(content, nearest) - family.axes):
                    changes = "; ".join(_change(plan, entry, field, nearest) for field in changed)
                    raise InputError(
                        f"{where} holds results for another {section} called {label!r}: {changes}. To compute the new "
                        f"one in its place, give {_UPDATE}; to have both, give the new one a new name"
                    )
    return settled


def refuse_changed_metrics(plan: Plan, stored: Mapping[str, set[str]], where: str) -> None:
    """`stored` has the ids of the metrics that the output's rows hold, by name."""
    for name, metric in plan.metrics.items():
        if name in stored and metric["id"] not in stored[name]:
            raise InputError(
                f"{where} holds another metric called {name!r}: its code or options have changed. To compute the new "
                f"one in its place, give {_UPDATE}; to have both, give the new one a new name"
            )
