"""The curves that an output already holds, and which of a spec's entries they were made with."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import product
from typing import Any

from gcs_ray.options.entry import Entry
from gcs_ray.storage.identity import Identity, digest_of
from gcs_ray.sweep.spec.curve import Curve
from gcs_ray.sweep.store.lineage import Lineage


class Catalogue:
    """The stored curves, indexed so that those of a spec's entries can be found under any revision.

    Format 1 hashed the text of a user's code, and the names of its files. An entry with such code therefore has another
    key today. The first time that an entry matches a stored format-1 key, `format_1_keys` maps that old key to its new
    one, and the manifest keeps the map. From then on, editing a comment leaves the entry the same.

    Attributes:
        curves: The labels and the identity of each stored curve.
        format_1_keys: That map from old keys to new ones.
    """

    def __init__(
        self, lineage: Lineage, curves: Sequence[tuple[tuple[str, ...], Identity]], manifest: Mapping[str, Any]
    ) -> None:
        self.curves, self._options, spec = curves, lineage.options, lineage.plan.spec
        self._by_keys: dict[tuple[str, ...], list[Identity]] = defaultdict(list)
        for _, identity in curves:
            self._by_keys[identity.keys].append(identity)
        self._networks = spec.entries("network")
        self.format_1_keys: dict[str, str] = dict(manifest.get("format_1_keys", {}))
        old_keys = {key for _, identity in curves if identity.revisions["draws"] == 1 for key in identity.keys}
        for entry in spec.all_entries if old_keys else ():
            format_2_key = digest_of(entry.format_2_options)
            self.format_1_keys |= {old: entry.key for old, new in self.format_1_keys.items() if new == format_2_key}
            old = digest_of(entry.format_1_options)
            # The keys that format 2 mapped to may include the files that the code opened, which are not known.
            if old in old_keys - {entry.key} and (old not in self.format_1_keys or "adopted" not in manifest):
                self.format_1_keys[old] = entry.key

    def stored_keys(self, entry: Entry) -> list[str]:
        """The keys under which this entry may have been stored."""
        keys = [digest_of(self._options[entry]) if entry in self._options else entry.key]
        if entry.former_options != entry.options:
            keys.append(digest_of(entry.former_options))
        return [*keys, *(old for old, new in self.format_1_keys.items() if new == entry.key)]

    def other_versions(self, curve: Curve) -> list[Identity]:
        """The identities under which the same curve is stored with other revisions."""
        own_networks, *others = map(self.stored_keys, curve.entries)
        networks = own_networks
        if curve.info.role == "none":  # Format 1 stored a baseline once for each network.
            networks = [key for network in self._networks for key in self.stored_keys(network)]
        found = (one for keys in product(networks, *others) for one in self._by_keys.get(keys, ()))
        return [
            identity
            for identity in found
            if identity.revisions != curve.identity.revisions
            and (identity.keys[0] in own_networks or identity.revisions["draws"] == 1)
        ]
