"""Strict loading of weights as people save them.

The wanted tensors may be nested under a key, carry DataParallel's `module.`, or be the decoder of a whole VAE. In each
case the file's names are the module's own with a prefix. So we look for the prefixes under which every tensor of the
module is found, in its shape.
"""

from collections import Counter
from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from gcs_ray.data.checkpoint import read_tensors
from gcs_ray.models.copies import set_precision, unwrapped
from gcs_ray.runtime.errors import InputError, option, suggest

Tensors = Mapping[str, Tensor]


def _listed(names: Iterable[str]) -> str:
    names = list(names)
    return ", ".join(names[:4]) + (f" and {len(names) - 4} more" if len(names) > 4 else "")


def _under(tensors: Tensors, prefix: str) -> dict[str, Tensor]:
    """The tensors whose names have this prefix, without it."""
    return {name.removeprefix(prefix): tensor for name, tensor in tensors.items() if name.startswith(prefix)}


def _prefixes(name: str) -> list[str]:
    """The prefixes of a dotted name: "", "a." and "a.b." for "a.b.c"."""
    return ["", *(name[: at + 1] for at, character in enumerate(name) if character == ".")]


def _is_within(path: str, part: str) -> bool:
    return f"{path}.".startswith(f"{part}.")


def _select(tensors: Tensors, key: str, name: str) -> Tensors:
    """The tensors under a `weights_key`."""
    parts = [part.strip().rstrip(".") for part in key.split(",")]
    for part in parts:
        if not any(_is_within(path, part) for path in tensors):
            valid = {prefix[:-1] for path in tensors for prefix in _prefixes(path)[1 : 2 + key.count(".")]}
            raise InputError(f"{name} has no weights under key {part!r}. {suggest(part, valid)}")
    return {path: tensor for path, tensor in tensors.items() if any(_is_within(path, part) for part in parts)}


def _key_for(prefix: str, kept: Iterable[str], dropped: Iterable[str]) -> str:
    """A `weights_key` that selects the tensors `kept`, which lie under `prefix`, and none of those `dropped`."""
    mixed = {shorter for path in dropped for shorter in _prefixes(path)}
    choices = ([part for part in _prefixes(f"{path}.")[1:] if part.startswith(prefix)] for path in kept)
    return ", ".join(dict.fromkeys(next((p for p in parts if p not in mixed), parts[-1])[:-1] for parts in choices))


def _as_linear_layers(tensors: Tensors, module: nn.Module) -> Tensors:
    """Rename the decoder in a file from `gcs-ray train`, so that it fills a module's nn.Linear layers in order."""
    layers = [f"{name}." if name else "" for name, part in module.named_modules() if isinstance(part, nn.Linear)]
    if not layers or len(layers) != len(_under(tensors, "decoder.weights.")):
        return tensors
    return {
        f"{layer}{theirs}": tensors[f"decoder.{ours}.{index}"]
        for index, layer in enumerate(layers)
        for ours, theirs in (("weights", "weight"), ("biases", "bias"))
        if f"decoder.{ours}.{index}" in tensors
    }


def _with_current_names(tensors: Tensors, wanted: Tensors) -> Tensors:
    """Rename an old weight_norm's `weight_g` and `weight_v`, if the module uses torch's newer parametrization."""
    if not any(name.endswith("parametrizations.weight.original1") for name in wanted):
        return tensors
    renamed = "parametrizations.weight.original"
    return {n.replace("weight_g", f"{renamed}0").replace("weight_v", f"{renamed}1"): t for n, t in tensors.items()}


def _misfits(found: Tensors, wanted: Tensors) -> list[str]:
    """What keeps `found` from filling the module."""
    # Old versions of torch did not save this counter, and nothing reads it in eval mode.
    needed = (name for name in wanted if not name.endswith("num_batches_tracked"))
    # safetensors stores tied weights under one of their names.
    filled = {id(tensor) for name, tensor in wanted.items() if name in found}
    missing = [name for name in needed if id(wanted[name]) not in filled]
    problems = [f"the file lacks {_listed(missing)}"] if missing else []
    for name, own in wanted.items():
        if name not in found or nn.parameter.is_lazy(own):
            continue
        if found[name].shape != own.shape:
            problems.append(f"{name} is {list(found[name].shape)} in the file, {list(own.shape)} in the module")
        elif found[name].is_complex() and not own.is_complex():
            problems.append(f"{name} is complex in the file, real in the module")
    return problems


def _surplus(found: Tensors, wanted: Tensors) -> list[str]:
    """The tensors that the module has no place for. An encoder's are allowed."""
    return [name for name in found if name not in wanted and not name.lower().startswith("enc")]


def _match(stored: Tensors, module: nn.Module, name: str) -> dict[str, Tensor]:
    """The one set of tensors in the file that fits the module, under the module's names. Raises InputError if none."""
    wanted = module.state_dict(keep_vars=True)
    tensors = _with_current_names(_as_linear_layers(stored, module), wanted)
    hits = Counter(p for path in tensors for p in _prefixes(path) if path.removeprefix(p) in wanted)
    groups = {prefix: _under(tensors, prefix) for prefix, _ in hits.most_common()} or {"": dict(tensors)}
    fitting = {prefix: found for prefix, found in groups.items() if not _misfits(found, wanted)}
    prefix, found = next(iter((fitting or groups).items()))
    shared, others = found.keys() & wanted.keys(), list(fitting.values())[1:]
    paths = {prefix: [prefix + own for own in found if own in wanted] for prefix, found in fitting.items()}
    if any(not torch.equal(found[own], other[own]) for other in others for own in shared & other.keys()):
        rivals = {one: [path for other in paths.keys() - {one} for path in paths[other]] for one in sorted(paths)}
        keys = ", ".join(repr(_key_for(one, paths[one], rivals[one])) for one in rivals)
        raise InputError(
            f"{name} holds several sets of weights that fit the module: {keys}. Choose one by {option('weights_key')}"
        )
    problems = _misfits(found, wanted)[:4]
    if surplus := _surplus(found, wanted):
        problems.append(f"the module has no {_listed(surplus)}")
        key = _key_for(prefix, paths.get(prefix, ()), (prefix + own for own in surplus))
        # A key is applied to the names in the file, so none can pick among tensors that were renamed.
        if key and all(any(_is_within(path, part) for path in stored) for part in key.split(", ")):
            problems.append(f"if those are no part of the decoder, give {option('weights_key', key)}")
    if problems:
        where = f" (under {prefix[:-1]!r})" if prefix else ""
        raise InputError(f"{name}{where} does not fit the module: {'; '.join(problems)}")
    return {own: found[own] for own in wanted if own in found}


def _match_within(module: nn.Module, tensors: Tensors, name: str) -> dict[str, Tensor]:
    """Match the file to the module; or else to a child that holds all the module's parameters.

    The second serves a wrapper, such as one that fixes the label of a conditional generator.
    """
    wanted = module.state_dict(keep_vars=True)
    try:
        return _match(tensors, module, name)
    except InputError as misfit:
        for prefix, part in module.named_children():
            if 0 < len(list(part.parameters())) == len(list(module.parameters())):
                try:
                    return {f"{prefix}.{own}": tensor for own, tensor in _match_within(part, tensors, name).items()}
                except InputError as inner:
                    # Report the misfit of whichever of the two the file's names belong to.
                    raise (misfit if any(own in path for own in wanted for path in tensors) else inner) from None
        raise


def load_weights(module: nn.Module, content: bytes, name: str, key: str | None = None) -> None:
    """Fill `module` from a safetensors, torch.save or .npz file, or refuse and leave it as it was.

    `key` is the dotted path of the part of the file to read, or several with commas. `name` is for messages.
    The module is widened to the file's precision where that is higher.
    """
    module = unwrapped(module)
    wanted = module.state_dict(keep_vars=True)
    if not wanted:
        raise InputError(f"{name} cannot be loaded: the module has no parameters or buffers")
    tensors: Tensors = read_tensors(content, name)
    if key:
        tensors = _select(tensors, key, name)
    found = _match_within(module, tensors, name)

    # A buffer may hold infinities by design, as an attention mask does.
    parameters = dict(module.named_parameters())
    if broken := [n for n, t in found.items() if (~t.isfinite() if n in parameters else t.isnan()).any()]:
        raise InputError(f"{name} holds NaN or infinite values in {_listed(broken)}")
    narrowed = [
        tensor.dtype.to_real()
        for own, tensor in found.items()
        if (tensor.is_floating_point() or tensor.is_complex())
        and torch.promote_types(tensor.dtype, wanted[own].dtype) != wanted[own].dtype
    ]
    if narrowed:
        set_precision(module, torch.float64 if torch.float64 in narrowed else torch.float32)
    module.load_state_dict(found, strict=False)
