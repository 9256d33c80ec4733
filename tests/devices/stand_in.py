"""A device that stands in for a GPU on a machine without one. It runs no CUDA kernel, and says nothing about speed.

Its tensors hold real numbers, on the host. It refuses what CUDA refuses: to mix with the host's tensors, to become a
NumPy array, and to wait or upload while a graph is recorded. It replays graphs from their record of operations, rounds
to TF32 where torch's settings allow a GPU to, and counts what a GPU would be asked to do.

`install` changes torch for good, so it is for a process of its own.
"""

import contextlib
import time
from collections import Counter
from types import SimpleNamespace

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode, return_and_correct_aliasing
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

from gcs_ray.runtime import devices, lazy
from gcs_ray.solvers.latent import fast_path

NAME = "standin"
aten = torch.ops.aten
# "launches" of operations and graphs, "waits" for the device, "bytes uploaded", "rounded to TF32", the multiplications
# of products by their precision, the entries of the "largest recorded copy", "failed recordings", and the "seconds"
# spent in here.
counts = Counter()

_INDEXING = {aten.index, aten.index_put, aten.index_put_, aten._index_put_impl_}
# The host needs their results: a number, the size of the output, or a solver's error code.
_WAITING = {aten._local_scalar_dense, aten.nonzero, aten.equal, aten.masked_select, aten._linalg_check_errors}
_WAITING |= {aten._unique2, aten.unique_consecutive, aten._linalg_svd, aten._linalg_eigh, aten.linalg_lstsq}
_PRODUCTS = {aten.mm, aten.bmm, aten.addmm, aten.baddbmm}
_COPYING = {aten.index, aten.index_select, aten._to_copy, aten.clone}
_recording = []
_settings = SimpleNamespace(sync_debug_mode=0, stream=None)
_modes = contextlib.ExitStack()


class OnDevice(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        layout = {"strides": values.stride(), "storage_offset": values.storage_offset(), "dtype": values.dtype}
        tensor = cls._make_wrapper_subclass(cls, values.shape, device=f"{NAME}:0", **layout)
        torch._C._set_conj(tensor, values.is_conj())
        torch._C._set_neg(tensor, values.is_neg())
        tensor.values_on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})

    def __repr__(self):
        return f"{NAME} {self.values_on_host!r}"

    def __deepcopy__(self, memo):
        copy = self.detach().clone()
        return torch.nn.Parameter(copy, self.requires_grad) if isinstance(self, torch.nn.Parameter) else copy

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"can't convert {NAME}:0 device type tensor to numpy")
        return self.detach().cpu().numpy(force=True)

    def tolist(self):
        return self.cpu().tolist()


def peek(tensor):
    """Its values, without being counted."""
    with torch._C._DisableTorchDispatch():
        return tensor.values_on_host.numpy()


def _in_tf32(tensor):
    """With 10 bits after the point, rounded to nearest."""
    mantissa, exponent = torch.frexp(tensor)
    return torch.ldexp((mantissa * 2048).round() / 2048, exponent) if tensor.dtype == torch.float32 else tensor


def _compute(operation, args, kwargs):
    """On the host's tensors."""
    if operation.overloadpacket is aten.convolution_overrideable:
        operation = aten.convolution.default
    if operation.overloadpacket is aten.convolution_backward_overrideable:
        operation, args = aten.convolution_backward.default, (*args[:3], None, *args[3:])
    kind = operation.overloadpacket
    if kind in _PRODUCTS:
        counts[f"{args[-1].dtype} products"] += args[-2].numel() * args[-1].shape[-1]
    setting = torch.backends.cuda.matmul if kind in _PRODUCTS else torch.backends.cudnn.conv
    if kind in (*_PRODUCTS, aten.convolution, aten.convolution_backward) and setting.fp32_precision == "tf32":
        counts["rounded to TF32"] += args[0].dtype == torch.float32
        args = tree_map_only(torch.Tensor, _in_tf32, args)
    return operation(*args, **kwargs)


def _launch():
    counts["launches"] += 1
    counts["queued"] = 1


def _wait(device=None):
    """A device with nothing in its queue is not waited for."""
    counts["waits"] += counts.pop("queued", 0)


def _traffic(operation, args, on_host, target):
    """Applies CUDA's rules. Returns whether the host waits, and the bytes that it uploads."""
    kind, sized = operation.overloadpacket, [tensor for tensor in on_host if tensor.ndim]
    if kind in (aten._to_copy, aten.copy_):
        source = args[kind is aten.copy_]
        ends_on_host = target == "cpu" if kind is aten._to_copy else not isinstance(args[0], OnDevice)
        return ends_on_host, 0 if isinstance(source, OnDevice) else source.nbytes
    if kind in _INDEXING:
        if not isinstance(args[0], OnDevice):
            raise RuntimeError("indices should be either on cpu or on the same device as the indexed tensor (cpu)")
        has_mask = any(index is not None and index.dtype == torch.bool for index in args[1])
        return has_mask, sum(tensor.nbytes for tensor in sized)
    if sized and target is None:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {NAME}:0 and cpu in {operation}")
    return kind in _WAITING or operation is aten.repeat_interleave.Tensor, 0


def _dispatch(operation, args, kwargs):
    began = time.process_time()
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    on_host = [tensor for tensor in tensors if not isinstance(tensor, OnDevice)]
    target = kwargs["device"].type if kwargs.get("device") else None
    if len(on_host) == len(tensors) and target != NAME:
        counts["seconds"] += time.process_time() - began
        return operation(*args, **kwargs)
    waits, uploaded = _traffic(operation, args, on_host, target)
    if _recording and (waits or uploaded):
        raise RuntimeError(f"CUDA error: operation not permitted when stream is capturing ({operation})")
    if _settings.sync_debug_mode == "error" and (waits or uploaded):
        raise RuntimeError(f"called a synchronizing CUDA operation ({operation})")
    counts["bytes uploaded"] += uploaded
    if waits:
        _wait()
    elif not operation.is_view:
        _launch()

    own_args, own_kwargs = tree_map_only(OnDevice, lambda tensor: tensor.values_on_host, (args, kwargs))
    own_kwargs |= {"device": torch.device("cpu")} if target else {}
    first = operation._schema.arguments[0].alias_info
    is_in_place, changes_view = first is not None and first.is_write, torch.Tag.inplace_view in operation.tags
    # What is recorded does not run, so it must leave the tensors as they are.
    result = None if _recording and is_in_place and not changes_view else _compute(operation, own_args, own_kwargs)
    if _recording and not (operation.is_view or changes_view or operation is aten._unsafe_view.default):
        frozen = tree_map_only(
            torch.Tensor, aten.alias.default, (own_args, own_kwargs, None if is_in_place else result)
        )
        _recording[-1].append((operation, *frozen))
        counts["largest recorded copy"] = max(
            counts["largest recorded copy"], result.numel() if operation.overloadpacket in _COPYING else 0
        )
    if changes_view:
        result = return_and_correct_aliasing(operation, args, kwargs, args[0])
    elif is_in_place:
        result = args[0]
    elif "out" in kwargs:
        result = kwargs["out"]
    elif target != "cpu":
        result = tree_map_only(torch.Tensor, OnDevice, result)
    counts["seconds"] += time.process_time() - began
    return result


class _Operations(TorchDispatchMode):
    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        return _dispatch(operation, args, kwargs or {})


class _Constructors(TorchFunctionMode):
    """These fill their tensor without dispatching, so they make it on the host, and upload it as CUDA does."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function is torch.Tensor.new_tensor:
            function, args, kwargs = torch.tensor, args[1:], {"dtype": args[0].dtype, "device": args[0].device} | kwargs
        if function in (torch.tensor, torch.as_tensor) and not isinstance(args[0], OnDevice) and kwargs.get("device"):
            return function(*args, **kwargs | {"device": None}).to(kwargs["device"])
        if function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and isinstance(args[0], OnDevice):
            parts = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = tuple(torch.as_tensor(part) if hasattr(part, "__len__") else part for part in parts)
            values = [
                torch.as_tensor(value, dtype=args[0].dtype) if type(value) in (bool, int, float) else value
                for value in args[2:]
            ]
            return function(args[0], index, *values)
        return function(*args, **kwargs)


class _Graph(list):
    def replay(self):
        began = time.process_time()
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.no_grad():
            for operation, args, kwargs, outputs in self:
                results = _compute(operation, args, kwargs)
                for output, result in zip(tree_leaves(outputs), tree_leaves(results), strict=outputs is not None):
                    if output is not None:
                        output.copy_(result)
        _launch()
        counts["seconds"] += time.process_time() - began


@contextlib.contextmanager
def _on_stream(stream):
    before, _settings.stream = _settings.stream, stream
    try:
        yield
    finally:
        _settings.stream = before


@contextlib.contextmanager
def _record(graph, stream, **_):
    """Like torch, it stays on the recording's stream after a failure."""
    _wait()
    _recording.append(graph)
    before, _settings.stream = _settings.stream, stream
    try:
        yield
    except RuntimeError:
        counts["failed recordings"] += 1
        raise
    finally:
        _recording.pop()
    _settings.stream = before


def _new_stream(device=None):
    return SimpleNamespace(device=device, wait_stream=lambda other: None)


def install(memory=80 * 2**30):
    """From here on, gcs-ray takes this device for the machine's one GPU. Nothing is fused on it."""
    _setup_privateuseone_for_python_backend(NAME)
    devices.GPU, fast_path.SECONDS_BEFORE_FUSING = NAME, float("inf")
    _settings.stream = _new_stream()
    replaced = {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "get_device_name": lambda device=None: "Stand-in",
        "get_device_properties": lambda device=None: SimpleNamespace(total_memory=memory),
        "max_memory_allocated": lambda device=None: 0,
        "synchronize": _wait,
        "empty_cache": lambda: None,
        "Stream": _new_stream,
        "current_stream": lambda device=None: _settings.stream,
        "stream": _on_stream,
        "get_sync_debug_mode": lambda: _settings.sync_debug_mode,
        "set_sync_debug_mode": lambda mode: setattr(_settings, "sync_debug_mode", mode),
        "CUDAGraph": _Graph,
        "graph": _record,
    }
    # Only gcs-ray is told. torch's own code would go on to call the real CUDA.
    lazy.torch.cuda = fast_path.cuda = SimpleNamespace(**replaced)
    _modes.enter_context(_Constructors())
    _modes.enter_context(_Operations())
