"""The curves that an output already holds, and which of a spec's entries they were made with."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import product

from gcs_ray.core.entry import Entry
from gcs_ray.core.identity import Identity, digest_of
from gcs_ray.sweep.spec.curve import Curve
from gcs_ray.sweep.spec.plan import Plan, content_of
from gcs_ray.sweep.store.results import StoredCurve


class Catalogue:
    """The stored curves, indexed so that those of a spec's entries can be found under any revision.

    Format 1 hashed the text of a user's code, and ignored the files that the code opens. An entry with such code
    therefore has another key today. The first time that an entry matches a stored format-1 key, `format_1_keys` maps
    that old key to its new one, and the manifest keeps the map. From then on, editing a comment leaves the entry the
    same, and changing a file that it opens does not.

    Attributes:
        curves: The labels and the identity of each stored curve.
        format_1_keys: That map from old keys to new ones.
    """

    def __init__(self, plan: Plan, stored: Iterable[StoredCurve], format_1_keys: Mapping[str, str]) -> None:
        self.curves = [(one.labels, Identity.from_config(one.config, one.noise)) for one in sorted(stored, key=str)]
        self._opened, self.format_1_keys = plan.opened, dict(format_1_keys)
        self._by_keys: dict[tuple[str, ...], list[Identity]] = defaultdict(list)
        for _, identity in self.curves:
            self._by_keys[identity.keys].append(identity)
        self._networks = plan.spec.entries("network")
        old_keys = {key for _, identity in self.curves if identity.revisions["draws"] == 1 for key in identity.keys}
        for entry in plan.spec.all_entries if old_keys else ():
            if (old := digest_of(entry.format_1_options)) in old_keys and old != self.key_of(entry):
                self.format_1_keys.setdefault(old, self.key_of(entry))

    def key_of(self, entry: Entry) -> str:
        """The entry's key in an identity, which also covers the files that its code opens."""
        return digest_of(content_of(entry, self._opened)) if entry.key in self._opened else entry.key

    def stored_keys(self, entry: Entry) -> list[str]:
        """The keys under which this entry may have been stored."""
        key = self.key_of(entry)
        return [key, *(old for old, new in self.format_1_keys.items() if new == key)]

    def other_versions(self, curve: Curve) -> list[Identity]:
        """The identities under which the same curve is stored with other revisions."""
        networks, *others = map(self.stored_keys, curve.entries)
        if curve.info.role == "none":  # Format 1 stored a baseline once for each network.
            networks = [key for network in self._networks for key in self.stored_keys(network)]
        found = (one for keys in product(networks, *others) for one in self._by_keys.get(keys, ()))
        return [
            identity
            for identity in found
            if identity.revisions != curve.identity.revisions
            and (identity.keys == curve.identity.keys or identity.revisions["draws"] == 1)
        ]
