"""Exponentials and logarithms in plain arithmetic, which the compiler can vectorise.

A call into the C library keeps a loop over rows to one row at a time, and such calls are most of
the cost of a likelihood. These agree with NumPy to a few units in the last place.
"""

import math

import numpy as np

from ppts.kernels.cache import compiler

# No reassociation: it would undo the two-part reduction by log 2.
_inline = compiler(
    forceinline=True,
    error_model="numpy",
    fastmath={"contract"},
    no_cpython_wrapper=True,
    no_cfunc_wrapper=True,
)

_LOG2_HIGH = float(np.float32(math.log(2)))
_LOG2_LOW = -1.904654299957768e-09
# Adding this leaves a whole number in the low bits of a float.
_SHIFT = 1.5 * 2.0**52
_TAYLOR = tuple(1 / math.factorial(power) for power in range(14))
_ATANH = tuple(2 / (2 * power + 1) for power in range(1, 11))
_ROOT_HALF_BITS = int(np.float64(math.sqrt(0.5)).view(np.int64))


@_inline
def _power_of_two(whole: float) -> float:
    return np.int64(np.float64(whole + (_SHIFT + 1023)).view(np.int64) << 52).view(np.float64)


@_inline
def exp(x: float) -> float:
    """Return e to the ``x``."""
    x = -746.0 if x < -746.0 else (710.0 if x > 710.0 else x)
    whole = np.rint(x * (1 / math.log(2)))
    r = (x - whole * _LOG2_HIGH) - whole * _LOG2_LOW
    c, r2 = _TAYLOR, r * r
    r4 = r2 * r2
    low = (c[2] + c[3] * r) + (c[4] + c[5] * r) * r2
    middle = (c[6] + c[7] * r) + (c[8] + c[9] * r) * r2
    high = (c[10] + c[11] * r) + (c[12] + c[13] * r) * r2
    series = 1.0 + (r + r2 * (low + r4 * (middle + r4 * high)))
    # In two halves, so that results near overflow and underflow come out too.
    half = np.rint(0.5 * whole)
    return series * _power_of_two(half) * _power_of_two(whole - half)


@_inline
def log(x: float) -> float:
    """Return the natural logarithm."""
    tiny = x < 2.0**-1000
    bits = np.float64(x * 2.0**100 if tiny else x).view(np.int64)
    biased = np.uint64(bits - _ROOT_HALF_BITS + (1023 << 52)) >> np.uint64(52)
    fraction = np.int64(bits - ((np.int64(biased) - 1023) << 52)).view(np.float64)
    whole = np.int64(np.int64(biased) | (1075 << 52)).view(np.float64) - (2.0**52 + 1023)
    whole -= 100.0 if tiny else 0.0
    s = (fraction - 1.0) / (fraction + 1.0)
    c, s2 = _ATANH, s * s
    s4 = s2 * s2
    s8 = s4 * s4
    low = (c[0] + c[1] * s2) + (c[2] + c[3] * s2) * s4
    middle = (c[4] + c[5] * s2) + (c[6] + c[7] * s2) * s4
    series = 2.0 * s + s * s2 * (low + s8 * (middle + s8 * (c[8] + c[9] * s2)))
    value = whole * _LOG2_HIGH + (series + whole * _LOG2_LOW)
    edge = -np.inf if x == 0.0 else (x if x > 0.0 else np.nan)
    return value if (x > 0.0) & (x < np.inf) else edge


@_inline
def log1p(x: float) -> float:
    """Return the logarithm of ``1 + x``, precise for small ``x``."""
    rounded = 1.0 + x
    lost = (x - (rounded - 1.0)) / rounded
    return log(rounded) + (lost if lost == lost else 0.0)
