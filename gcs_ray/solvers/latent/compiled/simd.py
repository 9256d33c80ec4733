"""A SIMD vector as a numba type: eight float64 values, or sixteen float32 ones. Each value is called a *lane*.

numba vectorises simple loops by itself, but it cannot keep a tile of a matrix product in registers, and that is where
the time goes. LLVM maps these vectors onto whatever registers the processor has.

Each operation is a numba intrinsic. It is called with the *types* of its arguments, after a context that is not used,
and returns its signature and a function that emits its LLVM instructions. Compiled code calls it with values.
"""

from typing import Any

import numba
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 8  # In float64.
_INDEX = ir.IntType(32)


class _Lanes(numba.types.Type):
    def __init__(self, number: Any) -> None:
        super().__init__(f"lanes of {number}")
        self.number, self.count = number, 64 * LANES // number.bitwidth


@register_model(_Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(manager[kind.number].get_value_type(), kind.count))


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    vector = context.get_value_type(_Lanes(signature.args[0].dtype))
    return builder.bitcast(builder.gep(data, [args[1]]), vector.as_pointer())


@intrinsic
def lanes_for(_: Any, array: Any) -> Any:
    """How many of this array's entries a vector holds."""
    return numba.intp(array), lambda context, *_: context.get_constant(numba.intp, _Lanes(array.dtype).count)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The vector that starts at array[at]."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args), align=4)

    return _Lanes(array.dtype)(array, numba.intp), emit


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    """Write the vector from array[at] on."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store(args[2], _address(context, builder, signature, args), align=4)

    return numba.void(array, numba.intp, _Lanes(array.dtype)), emit


@intrinsic
def broadcast(_: Any, like: Any, number: Any) -> Any:
    """One number in every lane, in the precision of the array `like`."""
    kind = _Lanes(like.dtype)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.insert_element(context.get_value_type(kind)(ir.Undefined), args[1], _INDEX(0))
        return builder.shuffle_vector(first, first, ir.VectorType(_INDEX, kind.count)(None))

    return kind(like, like.dtype), emit


@intrinsic
def fma(_: Any, left: Any, right: Any, addend: Any) -> Any:
    """left * right + addend."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        name, kind = f"llvm.fmuladd.v{left.count}f{left.number.bitwidth}", args[0].type
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(kind, [kind] * 3), name), args
        )

    return left(left, left, left), emit


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """The sum of the lanes."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        parts = [builder.extract_element(args[0], _INDEX(lane)) for lane in range(value.count)]
        while len(parts) > 1:
            half = len(parts) // 2
            parts = [builder.fadd(a, b) for a, b in zip(parts[:half], parts[half:], strict=True)]
        return parts[0]

    return value.number(value), emit


@intrinsic
def signs_differ(_: Any, left: Any, right: Any) -> Any:
    """Whether there is a lane in which exactly one of the two vectors is positive."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        differ = builder.xor(*(builder.fcmp_ordered(">", value, value.type(None)) for value in args))
        bits = ir.IntType(left.count)
        return builder.icmp_unsigned("!=", builder.bitcast(differ, bits), bits(0))

    return numba.boolean(left, left), emit
