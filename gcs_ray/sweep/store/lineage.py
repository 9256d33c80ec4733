"""The identity under which an output knows each entry that runs a user's code.

Usually that is the entry's own options. It differs in two cases.

- Recomputing showed a change that no digest saw. The entry then has an `edition`, and goes on with its highest.
- Its trials were stored with digests of another scheme: by format 2, by another version of Python, or from a live
  object in place of a file. The entry *adopts* that identity, so that its stored trials stay current.

A file's format-2 digest can be computed again. Other schemes cannot be compared with ours, so the entry under the same
label is *presumed* to be the same, and recomputing has the last word. The manifest records each adoption, and from then
on the entry's own digest tells an edit.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from gcs_ray.contracts.metric import Metric
from gcs_ray.options.entry import Entry
from gcs_ray.storage.identity import EDITION, FILES, KIND_CODE, Identity, Options, digest_of
from gcs_ray.storage.schema import LABELS
from gcs_ray.sweep.spec.plan import Plan, metric_id
from gcs_ray.usercode.bundle import Code

# The section and the label of some entries.
Label = tuple[str, str]
_DIGEST = re.compile(r"(?:(src|py\d+)-)?[0-9a-f]{20}")


class _Stored(NamedTuple):
    label: str
    options: Options
    revisions: set[int]


def own_options(stored: Options) -> Options:
    """A stored identity, without what the output has added to the entry's options."""
    return {name: value for name, value in stored.items() if name not in (EDITION, FILES)}


def _scheme(digest: object) -> str | None:
    """Either "src" or a version of Python, such as "py311". It is empty for a plain digest, and None for no digest."""
    match = _DIGEST.fullmatch(digest) if isinstance(digest, str) else None
    return (match[1] or "") if match else None


def schemes_of(entry: Entry) -> str:
    return " ".join(sorted({_scheme(found.digest) or "" for found in entry.inputs} - {""}))


def _may_be_same(ours: Any, stored: Any) -> bool:
    """Whether two values differ only in digests that cannot be compared."""
    if isinstance(ours, dict) and isinstance(stored, dict):
        return ours.keys() == stored.keys() and all(_may_be_same(ours[name], stored[name]) for name in ours)
    if isinstance(ours, list) and isinstance(stored, list):
        return len(ours) == len(stored) and all(map(_may_be_same, ours, stored))
    own, other = _scheme(ours), _scheme(stored)
    if not own or other is None or own == other:
        return bool(ours == stored)
    return bool(other) or own != "src"  # A file's plain digest is of format 2, and is compared as such.


def _like_sibling(ours: Any, siblings: Any, stored: Any) -> Any:
    """Our options, changed wherever a sibling's equal ones are `stored` as something else."""
    if ours == siblings:
        return stored
    if not all(isinstance(one, dict) for one in (ours, siblings, stored)):
        return ours
    kept = [name for name in ours | stored if name not in siblings or (name in ours and name in stored)]
    return {name: _like_sibling(ours.get(name), siblings.get(name), stored.get(name)) for name in kept}


class Lineage:
    """Fits the identities of a plan to an output. Entries under the `outdated` labels get a new edition.

    Args:
        stored: The labels and the identity of each stored curve, starting with those of the output's latest plan.
        metric_ids: For each metric's name, the ids that stored rows hold.

    Attributes:
        plan: The plan, with those identities.
        options: The identity of each entry that is stored and runs a user's code, and of the others in its table.
        presumed: The labels whose adoption only recomputing can confirm.
        adopted: For the manifest. For each adopted key or metric's id, what it stands for in each scheme.
    """

    def __init__(
        self,
        plan: Plan,
        stored: Iterable[tuple[tuple[str, ...], Identity]],
        metric_ids: Mapping[str, Collection[str]],
        manifest: Mapping[str, Any],
        outdated: Collection[Label] = (),
    ) -> None:
        self._manifest, self._outdated = manifest, outdated
        self._stored: dict[str, dict[str, _Stored]] = defaultdict(dict)
        for labels, identity in stored:
            for section, label, key in zip(LABELS, labels, identity.keys, strict=True):
                known = self._stored[section].setdefault(key, _Stored(label, identity.options[section], set()))
                known.revisions.add(identity.revisions[section])
        self.adopted: dict[str, dict[str, str]] = {key: dict(one) for key, one in manifest.get("adopted", {}).items()}
        self.options: dict[Entry, Options] = {}
        self.presumed: set[Label] = set()
        self._in_use = {entry.key for entry in plan.spec.all_entries}
        for family in (family for families in plan.spec.families.values() for family in families):
            self._settle([entry for entry in family.variants if entry.runs_user_code])
        metrics = (metric for metric in plan.spec.metrics if metric.runs_user_code)
        ids = {metric.label: self._metric_id(metric, metric_ids.get(metric.label, ())) for metric in metrics}
        curves = list(plan.curves)
        for index, curve in enumerate(curves if self.options else ()):
            options = {e.section: self.options.get(e, curve.identity.options[e.section]) for e in curve.entries}
            curves[index] = replace(curve, identity=replace(curve.identity, options=options))
        self.plan = replace(plan, curves=tuple(curves), metric_ids=ids)

    def _adopt(self, key: str, entry: Entry, own_key: str) -> None:
        self.adopted.setdefault(key, {})[schemes_of(entry)] = own_key

    def _known(self, entry: Entry) -> Options | None:
        """The latest edition of a stored identity that is known to be this entry's."""
        forms = entry.options, entry.format_2_options
        found = [
            options
            for key, (_, options, _) in self._stored[entry.section].items()
            if own_options(options) in forms or entry.key in self.adopted.get(key, {}).values()
        ]
        return max(found, key=lambda options: options.get(EDITION, 1), default=None)

    def _presumed(self, entry: Entry) -> Options | None:
        """A stored identity under the entry's label that no digest tells apart from it."""
        for key, (label, options, revisions) in self._stored[entry.section].items():
            theirs, is_revised = own_options(options), entry.kind_code and entry.revision not in revisions
            is_taken = key in self._in_use or (schemes_of(entry) in self.adopted.get(key, {}) and not is_revised)
            # Format 2 has no digest of a kind's code, and a new revision of a kind is expected to have another.
            if entry.kind_code and (KIND_CODE not in theirs or is_revised):
                theirs[KIND_CODE] = entry.kind_code.digest
            forms = entry.options, entry.format_2_options
            if label == entry.label and not is_taken and any(_may_be_same(form, theirs) for form in forms):
                self.presumed.add((entry.section, entry.label))
                return options
        return None

    def _settle(self, variants: list[Entry]) -> None:
        """Choose the identities of one table's entries. A new one follows the others, or it would look like an axis."""
        for entry in variants:
            if options := self._known(entry) or self._presumed(entry):
                self._use(entry, options)
        stored = {entry: self.options[entry] for entry in variants if entry in self.options}
        if not stored:
            return
        sibling, edition = next(iter(stored)), max(options.get(EDITION, 1) for options in stored.values())
        for entry in variants:
            if (entry.section, entry.label) in self._outdated:
                self.options[entry] = entry.options | {EDITION: edition + 1}
            elif entry not in stored:
                self._use(entry, _like_sibling(entry.options, sibling.options, stored[sibling]))

    def _use(self, entry: Entry, options: Options) -> None:
        self.options[entry] = options
        if own_options(options) != entry.options:
            self._adopt(digest_of(options), entry, entry.key)

    def _metric_id(self, metric: Metric, stored: Collection[str]) -> str:
        """A metric's id is its digest, and then any edition, as in "DIGEST.2"."""
        own, latest = metric_id(metric), self._manifest.get("metrics", {}).get(metric.label, {})
        found = [one for one in stored if one.partition(".")[0] == own or own in self.adopted.get(one, {}).values()]
        if not found and latest.get("id") in stored and self._may_be_same_metric(metric, latest["id"]):
            found = [latest["id"]]
            self._adopt(latest["id"], metric, own)
            self.presumed.add((metric.section, metric.label))
        edition, chosen = max(((int(one.partition(".")[2] or 1), one) for one in found), default=(0, own))
        return f"{own}.{edition + 1}" if (metric.section, metric.label) in self._outdated else chosen

    def _may_be_same_metric(self, metric: Metric, stored_id: str) -> bool:
        """A metric's options are stored only as a digest, so this goes by what the manifest says of its code."""
        if schemes_of(metric) in self.adopted.get(stored_id, {}):
            return False
        if (schemes := self._manifest.get("metric_schemes")) is not None:
            return bool(schemes.get(metric.label) != schemes_of(metric))
        digests = {found.value.format_2_digest for found in metric.inputs if isinstance(found.value, Code)}
        return digests <= set(self._manifest.get("inputs", digests))
