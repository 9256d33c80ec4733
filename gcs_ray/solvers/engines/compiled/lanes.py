"""Eight float64 values held in vector registers, as a numba type.

numba vectorises simple loops by itself, but it cannot keep a tile of a matrix product in registers, and that is
where the time goes. LLVM maps the eight lanes onto whatever the processor has.
"""

from pathlib import Path
from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from gcs_ray.core import solver
from gcs_ray.core.jit import cached_njit
from gcs_ray.solvers.engines import rules

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)
_INDEX = ir.IntType(32)

# The kernels allocate nothing, so they need no reference counts; a division by zero gives inf, as in torch.
_OPTIONS = {"_nrt": False, "error_model": "numpy", "fastmath": {"contract", "reassoc", "nsz"}, "nogil": True}
inner = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)
# Kernels also take in the rules, and the status codes of the solvers' contract.
_SOURCES = [*Path(__file__).parent.glob("*.py"), Path(rules.__file__), Path(solver.__file__)]
entry = cached_njit(_SOURCES, no_cfunc_wrapper=True, **_OPTIONS)


class _Lanes(numba.types.Type):
    def __init__(self) -> None:
        super().__init__("lanes")


lanes = _Lanes()


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    return builder.bitcast(builder.gep(data, [args[1]]), _VECTOR.as_pointer())


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """array[at : at + 8]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=8)

    return lanes(array, numba.intp), emit


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """array[at : at + 8] = value."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=8)

    return numba.void(array, numba.intp, lanes), emit


@intrinsic
def spread(_: Any, number: Any) -> Any:
    """One number in every lane."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(_VECTOR(ir.Undefined), args[0], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, LANES)(None))

    return lanes(numba.float64), emit


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.fmuladd.v{LANES}f64"), args)

    return lanes(lanes, lanes, lanes), emit


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_element(args[0], _INDEX(lane)) for lane in range(LANES)]
        while len(parts) > 1:
            parts = [
                builder.fadd(a, b) for a, b in zip(parts[: len(parts) // 2], parts[len(parts) // 2 :], strict=True)
            ]
        return parts[0]

    return numba.float64(lanes), emit


@intrinsic
def signs_differ(_: Any, left: Any, right: Any) -> Any:
    """Whether in some lane just one of the two is positive."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        differ = builder.xor(*(builder.fcmp_ordered(">", value, _VECTOR(None)) for value in args))
        return builder.icmp_unsigned("!=", builder.bitcast(differ, ir.IntType(LANES)), ir.IntType(LANES)(0))

    return numba.boolean(lanes, lanes), emit
