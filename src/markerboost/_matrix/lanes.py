"""Vector arithmetic for kernels whose inner loop is only a few vectors long.

For such loops LLVM's own vectoriser spends more on alias checks and remainders than on the sums.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from .._types import Floats

LANES = 8


def padded(width: int) -> int:
    """The next multiple of `LANES`."""
    return -(-width // LANES) * LANES


def aligned_zeros(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no vector straddles two."""
    size = math.prod(shape)
    spare = np.zeros(size + LANES)
    start = -spare.ctypes.data // spare.itemsize % LANES
    return spare[start : start + size].reshape(shape)


@intrinsic
def add_scaled(_context: Any, out: Any, at: Any, factor: Any, source: Any, start: Any) -> Any:
    """`out.flat[at:at + LANES] += factor * source.flat[start:start + LANES]`, C-ordered float64."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        vector = ir.VectorType(ir.DoubleType(), LANES)

        def pointer(position: int, index: Any) -> Any:
            array = context.make_array(signature.args[position])(context, builder, args[position])
            return builder.bitcast(builder.gep(array.data, [index]), vector.as_pointer())

        factors = ir.Constant(vector, ir.Undefined)
        for lane in range(LANES):
            factors = builder.insert_element(factors, args[2], ir.IntType(32)(lane))
        multiply_add = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(vector, [vector] * 3), f"llvm.fmuladd.v{LANES}f64"
        )
        target = pointer(0, args[1])
        terms = [factors, builder.load(pointer(3, args[4]), align=8), builder.load(target, align=8)]
        builder.store(builder.call(multiply_add, terms), target, align=8)

    return types.void(out, types.intp, types.float64, source, types.intp), generate
