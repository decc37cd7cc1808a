"""Instructions for kernels whose inner loop is only a few vectors long.

For such loops LLVM's own vectoriser spends more on alias checks and remainders than on the sums.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from .._types import Floats

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def padded(width: int) -> int:
    """The next multiple of `LANES`."""
    return -(-width // LANES) * LANES


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + size].reshape(shape)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [index]), _VECTOR.as_pointer())


def _splat(builder: Any, number: Any) -> Any:
    vector = ir.Constant(_VECTOR, ir.Undefined)
    for lane in range(LANES):
        vector = builder.insert_element(vector, number, ir.IntType(32)(lane))
    return vector


def _multiply_add(builder: Any, *terms: Any) -> Any:
    kind = ir.FunctionType(_VECTOR, [_VECTOR] * 3)
    name = f"llvm.fmuladd.v{LANES}f64"
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), terms)


@intrinsic
def add_scaled(_context: Any, out: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    """`out.flat[at:at + LANES] += factor * source.flat[start:start + LANES]`, C-ordered float64."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        target = _pointer(context, builder, out, args[0], args[1])
        terms = builder.load(_pointer(context, builder, source, args[3], args[4]), align=8)
        total = _multiply_add(
            builder, _splat(builder, args[2]), terms, builder.load(target, align=8)
        )
        builder.store(total, target, align=8)

    return types.void(out, types.intp, types.float64, source, types.intp), generate


@intrinsic
def tally(_context: Any, out: Any, at: Any, value: Any) -> Any:
    """Add `v`, `v²` and 1 to `out.flat[at:at + 3]`; the next two keep the most of `v` and `-v`."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        target = _pointer(context, builder, out, args[0], args[1])
        old, v = builder.load(target, align=8), _splat(builder, args[2])
        # Each lane is a polynomial in v.
        square, linear, constant = (
            _VECTOR([0, 1, 0, 0, 0, 0, 0, 0]),
            _VECTOR([1, 0, 0, 1, -1, 0, 0, 0]),
            _VECTOR([0, 0, 1, 0, 0, 0, 0, 0]),
        )
        new = _multiply_add(builder, _multiply_add(builder, square, v, linear), v, constant)
        most = builder.select(builder.fcmp_ordered(">", old, new), old, new)
        lanes = ir.VectorType(ir.IntType(32), LANES)([0, 1, 2, LANES + 3, LANES + 4, 5, 6, 7])
        builder.store(builder.shuffle_vector(builder.fadd(old, new), most, lanes), target, align=8)

    return types.void(out, types.intp, types.float64), generate


# Code written with `get`, `put`, `fma` and `times` compiles twice: on flat arrays to scalar
# arithmetic, and on arrays of `LANES` columns to vector arithmetic on whole rows.


class _Row(types.Type):
    def __init__(self) -> None:
        super().__init__("Row")


@register_model(_Row)
class _RowModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _VECTOR)


def _element(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    if kind.ndim == 1:
        return builder.gep(context.make_array(kind)(context, builder, array).data, [index])
    return _pointer(context, builder, kind, array, builder.mul(index, index.type(LANES)))


@intrinsic
def get(_context: Any, array: Any, index: Any) -> Any:
    """`array[index]`."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        return builder.load(_element(context, builder, array, *args), align=8)

    return (types.float64 if array.ndim == 1 else _Row())(array, types.intp), generate


@intrinsic
def put(_context: Any, array: Any, index: Any, value: Any) -> Any:
    """`array[index] = value`."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        builder.store(args[2], _element(context, builder, array, *args[:2]), align=8)

    return types.void(array, types.intp, value), generate


@intrinsic
def fma(_context: Any, number: Any, factor: Any, term: Any) -> Any:
    """`number * factor + term`, for a plain number and two results of `get`."""

    def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
        if isinstance(term, _Row):
            return _multiply_add(builder, _splat(builder, args[0]), *args[1:])
        return builder.fadd(
            builder.fmul(*args[:2], flags=["contract"]), args[2], flags=["contract"]
        )

    return term(types.float64, factor, term), generate


@intrinsic
def times(_context: Any, left: Any, right: Any) -> Any:
    """The product of two results of `get`."""
    return left(left, right), lambda _context, builder, _signature, args: builder.fmul(*args)


@intrinsic
def prefetch(_context: Any, array: Any, index: Any) -> Any:
    """Start to load `array.flat[index]` into the cache. An index out of range does no harm."""

    def generate(context: Any, builder: Any, _signature: Any, args: Any) -> None:
        byte, number = ir.IntType(8).as_pointer(), ir.IntType(32)
        kind = ir.FunctionType(ir.VoidType(), [byte, number, number, number])
        function = builder.module.declare_intrinsic("llvm.prefetch", [byte], kind)
        address = builder.bitcast(_pointer(context, builder, array, *args), byte)
        # To read, into every level of the cache, as data.
        builder.call(function, [address, number(0), number(3), number(1)])

    return types.void(array, types.intp), generate
