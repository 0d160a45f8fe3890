"""Calls into machine code by address, so that one cached kernel serves every model.

Every compiled function has one C signature::

    int64 function(point, data, capacity, start, stop, out, size)

All arguments are int64, and ``point``, ``data`` and ``out`` are addresses of float64 arrays. It
reads rows ``start:stop`` of a table (see `ppts.kernels.table`), writes exactly ``size`` numbers
to ``out`` and returns 1, or returns 0 if it failed.
"""

import ctypes
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic
from numpy.typing import NDArray

from ppts.kernels.cache import compiler

type Array = NDArray[Any]

SIGNATURE = types.int64(*[types.int64] * 7)
CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 7)

# What Python calls, and what only other kernels call: those compile sooner without wrappers.
kernel = compiler(error_model="numpy")
inner = compiler(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True)

_NEXT_DOUBLE = ctypes.cast(np.random.PCG64(0).ctypes.next_double, ctypes.c_void_p).value


def _call(builder: Any, returns: Any, address: Any, arguments: Any) -> Any:
    function = ir.FunctionType(returns, [argument.type for argument in arguments])
    return builder.call(builder.inttoptr(address, function.as_pointer()), arguments)


@intrinsic
def _invoke(context, address, point, data, capacity, start, stop, out, size):  # type: ignore[no-untyped-def]
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _call(builder, ir.IntType(64), arguments[0], arguments[1:])

    return types.int64(*[types.int64] * 8), generate


@intrinsic
def pointer(context, address):  # type: ignore[no-untyped-def]
    """Read an integer as the address of float64 values."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(signature.return_type))

    return types.CPointer(types.float64)(types.int64), generate


@intrinsic
def uniform(context, stream):  # type: ignore[no-untyped-def]
    """Draw the next number in [0, 1) from a `stream_of` a generator."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function, state = (builder.extract_value(arguments[0], part) for part in (0, 1))
        return _call(builder, ir.DoubleType(), function, [state])

    return types.float64(stream), generate


def stream_of(rng: np.random.Generator) -> tuple[Any, int]:
    """Lend a PCG64 generator to a kernel: numba takes ten times longer to unpack the object."""
    return _NEXT_DOUBLE, rng.bit_generator.ctypes.state_address


@inner
def normal(stream: Any) -> float:
    """Draw a standard normal by the Box-Muller transform."""
    return np.sqrt(-2.0 * np.log(1.0 - uniform(stream))) * np.cos(2.0 * np.pi * uniform(stream))


@inner
def evaluate(
    address: int, point: Array, data: Array, capacity: int, start: int, stop: int, out: Array
) -> None:
    """Run a compiled function on contiguous arrays; a failure fills ``out`` with NaN."""
    if not _invoke(
        address,
        point.ctypes.data,
        data.ctypes.data,
        capacity,
        start,
        stop,
        out.ctypes.data,
        out.size,
    ):
        for i in range(out.size):
            out[i] = np.nan


@kernel
def evaluate_each(
    address: int, points: Array, data: Array, capacity: int, start: int, stop: int, out: Array
) -> None:
    """Fill each row of ``out`` from the same row of ``points``."""
    # A view of each row would count references, which costs a tenth of a small function.
    for i in range(len(points)):
        point, result = (
            points.ctypes.data + np.uintp(i * points.strides[0]),
            out.ctypes.data + np.uintp(i * out.strides[0]),
        )
        if not _invoke(
            address, point, data.ctypes.data, capacity, start, stop, result, out.shape[1]
        ):
            for j in range(out.shape[1]):
                out[i, j] = np.nan


# Reassociation lets the compiler vectorise the sum.
@compiler(fastmath={"reassoc", "contract"}, no_cpython_wrapper=True, no_cfunc_wrapper=True)
def multiply(matrix: Array, vector: Array, out: Array) -> None:
    """Set ``out`` to ``matrix @ vector``, without the cost of entering BLAS."""
    for i in range(matrix.shape[0]):
        total = 0.0
        for j in range(matrix.shape[1]):
            total += matrix[i, j] * vector[j]
        out[i] = total


@inner
def copy(source: Array, target: Array) -> None:
    """Copy a vector: numba takes seconds to compile ``target[:] = source``."""
    for i in range(len(source)):
        target[i] = source[i]
