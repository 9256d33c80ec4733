"""Refuse a sweep that would report on signals which it tunes on, or which its prior was fitted to.

The items of a data set are compared by their values and their groups. Any other kind's signals are drawn, and then
compared by their values.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from gcs_ray.data.items import Item
from gcs_ray.data.places import remembered
from gcs_ray.data.scans import ScanItem
from gcs_ray.data.signals import Signals, fingerprints
from gcs_ray.operators.coils import image_sides
from gcs_ray.priors.absent import absent_for
from gcs_ray.randomness.draws import Keys
from gcs_ray.runtime.errors import InputError
from gcs_ray.runtime.progress import say
from gcs_ray.signals.dataset import DatasetSignal
from gcs_ray.signals.from_items import ItemsSignal
from gcs_ray.signals.scans import ScansSignal
from gcs_ray.sweep.spec.curve import Curve

# Of a kind that lists no items, at most this many trials are drawn, and at most this many numbers.
_MOST_DRAWN, _MOST_NUMBERS = 4096, 2**26
# Two kinds whose signals are this correlated in every trial make them from the same random numbers.
_SAME_DRAWS = 0.99


def _items(curve: Curve) -> Iterator[Item]:
    """All the items that a curve may use, if it has a list of them."""
    if isinstance(signal := curve.signal, ItemsSignal):
        items = signal.listed(curve.info)
        yield from (signal.item(items, at) for at in (range(len(items)) if signal.index is None else [signal.index]))


def _drawn(curve: Curve, trials: range) -> np.ndarray:
    """The signals (trials, n) that a run would draw, at one m after another."""
    seed, most = curve.identity.seed, max(1, min(_MOST_DRAWN, _MOST_NUMBERS // curve.info.n))
    trials = trials[:most]
    network = curve.network if curve.signal.uses_network else absent_for(curve.info.domain)
    keys = [Keys.of(seed, m, trials).split(*curve.signal.own_draws, "signal") for m in curve.ms[: most // len(trials)]]
    try:
        prior = network.build(Keys.of(seed).split("network"))
        return np.concatenate([curve.signal.draw(prior, one).x.numpy(force=True) for one in keys])
    except Exception:  # Its trials will fail in the same way, and store the traceback.
        return np.empty((0, curve.info.n))


def _signals(curve: Curve, trials: range) -> Iterable[np.ndarray]:
    if isinstance(curve.signal, ItemsSignal):
        return (item.loaded().arrays["image"] for item in _items(curve))
    return _drawn(curve, trials)


def _once(purpose: str, curves: Sequence[Curve], compute: Callable[[], Any]) -> Any:
    """`compute()`, which is remembered if it reads nothing but data sets, and one of those is too large to hold."""
    files = [file for curve in curves for file in getattr(curve.signal, "unread_files", ())]
    if not files or not all(isinstance(curve.signal, ItemsSignal) for curve in curves):
        return compute()
    return remembered(files, [purpose, *([curve.signal.key, curve.network.key] for curve in curves)], compute)


def _shared(some: Iterable[np.ndarray], others: Iterable[np.ndarray]) -> int:
    return len(set(fingerprints(some)) & set(fingerprints(others)) - {None})


def _shared_groups(tuned: Curve, reported: Curve) -> set[str]:
    """Files of one name in two folders are two volumes. Any other group means the same wherever it is named."""
    digests = [{found.digest for found in curve.signal.inputs} for curve in (tuned, reported)]
    is_same_data = bool(digests[0] & digests[1])
    some, others = (
        {item.group for item in _items(curve) if item.group and (is_same_data or item.group not in (item.file, "."))}
        for curve in (tuned, reported)
    )
    return some & others


def _share_draws(tuned: Curve, reported: Curve) -> bool:
    """Whether trial after trial, one's signal is the other's with a small change, another scale or another phase."""
    signals = tuned.signal, reported.signal
    if signals[0].is_generated and type(signals[0]) is type(signals[1]):
        return signals[0].own_draws == signals[1].own_draws
    if any(isinstance(signal, ItemsSignal) for signal in signals) or tuned.info.n != reported.info.n:
        return False
    some, others = (_drawn(replace(curve, ms=tuned.ms[:1]), range(8)) for curve in (tuned, reported))
    if some.imag.any() or others.imag.any():
        some, others = abs(some), abs(others)
    with np.errstate(all="ignore"):
        alike = [abs(np.corrcoef(one.real, other.real)[0, 1]) for one, other in zip(some, others, strict=False)]
    return len(alike) > 1 and all(value > _SAME_DRAWS for value in alike)


def require_other_signals(tuned: Curve, reported: Curve) -> None:
    """Refuse two curves, one to tune on and one to report, whose signals are not independent."""
    names = f"{tuned.signal.label!r}, which are tuned on, are also in {reported.signal.label!r}, which are reported"
    if _share_draws(tuned, reported):
        raise InputError(
            f"the signals in {names}: both are made from the same random numbers. Keep one of them, and tune on its "
            "first few trials, with `trials` in place of `signal` in [tune]"
        )
    pair = tuned, reported
    if count := _once("shared", pair, lambda: _shared(*(_signals(one, range(one.trials)) for one in pair))):
        raise InputError(f"{count:,} of the images in {names}. Keep each image in one of them")
    if groups := _shared_groups(tuned, reported):
        raise InputError(
            f"{len(groups):,} of the groups in {names}, such as {min(groups)!r}. Keep each volume or patient in one of "
            'them; or, if the items are independent, give groups = "item"'
        )


def require_other_trials(curve: Curve, tuning: int) -> None:
    """Refuse a curve in which a signal of the first `tuning` trials comes again in the later ones."""
    signal, first, later = curve.signal, range(tuning), range(tuning, curve.trials)

    def has_copies() -> bool:
        found = list(filter(None, fingerprints(_signals(curve, later))))
        return len(set(found)) < len(found)

    def images(trials: range) -> Iterable[np.ndarray]:
        if not isinstance(signal, ItemsSignal):
            return _drawn(curve, trials)
        items, numbers = signal.listed(curve.info), signal.numbers(curve.info, curve.identity.seed, np.array(trials))
        return (items[number].loaded().arrays["image"] for number in numbers.tolist())

    if (count := signal.item_count(curve.info)) is not None and count < curve.trials:
        raise InputError(
            f"signal {signal.label!r} has {count:,} image{'s' * (count > 1)} for {curve.trials:,} trials, so those "
            "that were tuned on would also be reported. Give fewer trials, or tune on another `signal`"
        )
    if signal.is_generated or (isinstance(signal, ItemsSignal) and not _once("copies", [curve], has_copies)):
        return
    purpose = f"repeats {curve.identity.seed} {tuning} {curve.trials}"
    if count := _once(purpose, [curve], lambda: _shared(images(first), images(later))):
        raise InputError(
            f"signal {signal.label!r} repeats itself: {count:,} of the images that are tuned on would also be "
            "reported. Remove the copies, or tune on another `signal`"
        )


@lru_cache(maxsize=1)
def _training_digest(signals: Signals) -> str:
    """The `array_digest` that `gcs-ray train` would record for these signals."""
    digest = hashlib.sha256()
    for block in signals.blocks():
        digest.update(np.ascontiguousarray(block.real, np.float32).data)
    return digest.hexdigest()


def _scans_digest(items: Sequence[ScanItem], shape: tuple[int, ...]) -> str:
    """The same for the centres of scans, which have this `shape`."""
    digest = hashlib.sha256()
    for item in items:
        digest.update(item.training_image(np.minimum(image_sides(shape), item.volume.crop).tolist()).tobytes())
    return digest.hexdigest()


def _seen_by_the_prior(curve: Curve) -> int:
    """How many of a curve's signals are among those that its prior was fitted to, or trained on."""
    signal, digest = curve.signal, curve.info.training_digest
    if not (signal.is_generated and signal.uses_network) and (fitted := curve.network.fitted_to()) is not None:
        return int(_once("fitted", [curve], lambda: _shared(fitted, _signals(curve, range(curve.trials)))))
    if digest and isinstance(signal, DatasetSignal):
        own = _once("trained", [curve], lambda: _training_digest(signal.listed(curve.info)))
    elif digest and isinstance(signal, ScansSignal):
        own = _once("trained", [curve], lambda: _scans_digest(signal.listed(curve.info), curve.info.shape))
    else:
        return 0
    return signal.item_count(curve.info) if own == digest else 0


def require_unseen_signals(curves: Iterable[Curve]) -> None:
    """Refuse a mixture that is fitted to signals that it is to recover.

    A decoder is trained apart from any sweep, and how well it draws its own training set is a fair question. So that
    is only pointed out.
    """
    for curve in {(curve.network, curve.signal): curve for curve in curves}.values():
        if count := _seen_by_the_prior(curve):
            problem = f"{count:,} of the images in {curve.signal.label!r}, which flatters it"
            if curve.info.role != "decoder":
                raise InputError(f"network {curve.network.label!r} is fitted to {problem}. Keep those out of its data")
            say(f"Network {curve.network.label!r} was trained on {problem}. Report on other images.")
