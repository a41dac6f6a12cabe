"""SIMD reductions over 32 elements, for use inside kernels.

numba vectorizes only long loops, and a descriptor is short. These intrinsics emit generic LLVM vectors,
which compile to AVX on x86 and to NEON on ARM. `dot(a, i, b, j)` and `squared_distance(a, i, b, j)` take two
contiguous arrays of one dtype, int8 or float32. `i` and `j` are flat offsets and are not bounds-checked.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

LANES = 32


def _define_reduction(a: Any, b: Any, is_squared_distance: bool) -> Any:
    """Return the signature and code generator for array types `a` and `b`, or None if unsupported."""
    if not (a.layout == b.layout == "C" and a.dtype == b.dtype and a.dtype in (types.int8, types.float32)):
        return None
    is_integer = a.dtype == types.int8

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lane_type, vectors = ir.IntType(32) if is_integer else ir.FloatType(), []
        for array_type, array, offset in ((a, *arguments[:2]), (b, *arguments[2:])):
            pointer = builder.gep(context.make_array(array_type)(context, builder, array).data, [offset])
            stored_type = ir.VectorType(context.get_data_type(array_type.dtype), LANES)
            vector = builder.load(builder.bitcast(pointer, stored_type.as_pointer()), align=1)
            vectors.append(builder.sext(vector, ir.VectorType(lane_type, LANES)) if is_integer else vector)
        if is_squared_distance:
            difference = (builder.sub if is_integer else builder.fsub)(*vectors)
            vectors = [difference, difference]
        if is_integer:
            name, operands = f"llvm.vector.reduce.add.v{LANES}i32", [builder.mul(*vectors)]
        else:
            name, operands = f"llvm.vector.reduce.fadd.v{LANES}f32", [lane_type(0), builder.fmul(*vectors)]
        reduction = cgutils.get_or_insert_function(
            builder.module, ir.FunctionType(lane_type, [operand.type for operand in operands]), name
        )
        return builder.call(reduction, operands, fastmath=() if is_integer else ("fast",))

    return (types.int32 if is_integer else types.float32)(a, types.intp, b, types.intp), generate_code


dot: Any = intrinsic(lambda context, a, i, b, j: _define_reduction(a, b, False))
squared_distance: Any = intrinsic(lambda context, a, i, b, j: _define_reduction(a, b, True))
