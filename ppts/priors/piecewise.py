"""PyTensor Ops that read a piecewise polynomial which is linear in a vector of weights.

`table[interval, power] @ weights` is a coefficient of one piece. Only the pieces that the points
touch are formed, so one point costs little however many there are. Each Op is the other's
transpose, so derivatives of every order exist. A point outside the domain gives NaN.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import grad_undefined
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key

from ppts.kernels.cache import code_key, compiler

ROUNDING = 1e-9  # how far past an end, as a share of the domain, still counts as that end
_compiled = compiler(fastmath={"reassoc", "contract", "arcp"})


@_compiled
def _locate(x: float, low: float, high: float, intervals: int) -> tuple[int, float]:
    """Return the interval that holds x, and how far along it x lies."""
    share = (x - low) / (high - low)
    if not -ROUNDING <= share <= 1 + ROUNDING:
        return 0, np.nan
    position = min(max(share, 0.0), 1.0) * intervals
    interval = min(int(position), intervals - 1)
    return interval, position - interval


@_compiled
def _read(
    x: np.ndarray, weights: np.ndarray, table: np.ndarray, low: float, high: float
) -> np.ndarray:
    intervals, powers, size = table.shape
    weights = np.ascontiguousarray(weights)
    # One allocation serves the result and the pieces; NaN marks a piece not formed yet.
    memory = np.empty(len(x) + intervals * powers)
    pieces = memory[len(x) :]
    for interval in range(intervals):
        pieces[interval * powers] = np.nan
    for row in range(len(x)):
        interval, along = _locate(x[row], low, high, intervals)
        first = interval * powers
        if np.isnan(pieces[first]):
            for power in range(powers):
                total = 0.0
                for j in range(size):
                    total += table[interval, power, j] * weights[j]
                pieces[first + power] = total
        total = 0.0
        for power in range(powers - 1, -1, -1):
            total = total * along + pieces[first + power]
        memory[row] = total
    return memory[: len(x)]


@_compiled
def _spread(
    x: np.ndarray, amounts: np.ndarray, table: np.ndarray, low: float, high: float
) -> np.ndarray:
    intervals, powers, size = table.shape
    moments = np.zeros((intervals, powers))
    for row in range(len(x)):
        interval, along = _locate(x[row], low, high, intervals)
        term = amounts[row]
        for power in range(powers):
            moments[interval, power] += term
            term *= along
    result = np.zeros(size)
    for interval in range(intervals):
        for power in range(powers):
            moment = moments[interval, power]
            if moment != 0:
                for j in range(size):
                    result[j] += moment * table[interval, power, j]
    return result


class _Piecewise(Op):
    __props__ = ("low", "high")
    kernel: Callable

    def __init__(self, low: float, high: float) -> None:
        self.low, self.high = low, high

    def perform(self, node: Apply, inputs: list, outputs: list) -> None:
        outputs[0][0] = self.kernel(*inputs, self.low, self.high)

    def _slope(self, x: Any, weights: Any, table: Any) -> pt.TensorVariable:
        intervals, powers, _ = table.type.shape
        differentiate = np.diag(np.arange(1.0, powers), 1) * intervals / (self.high - self.low)
        return Read(self.low, self.high)(x, weights, differentiate @ table.data)


class Read(_Piecewise):
    """``Read(low, high)(x, weights, table)`` is the curve at each point of the vector x."""

    kernel = staticmethod(_read)

    def domain(self) -> tuple[int, float, float]:
        """Return the input that must lie in the domain, and the domain's ends."""
        return 0, self.low, self.high

    def make_node(self, x: Any, weights: Any, table: Any) -> Apply:
        inputs = [pt.as_tensor(item) for item in (x, weights, table)]
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=inputs[0].type.shape)])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[0]]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        (x, weights, table), (cotangent,) = inputs, cotangents
        return [
            cotangent * self._slope(x, weights, table),
            Spread(self.low, self.high)(x, cotangent, table),
            grad_undefined(self, 2, table),
        ]


class Spread(_Piecewise):
    """The gradient of ``amounts @ Read(x, weights, table)`` in the weights."""

    kernel = staticmethod(_spread)

    def make_node(self, x: Any, amounts: Any, table: Any) -> Apply:
        inputs = [pt.as_tensor(item) for item in (x, amounts, table)]
        return Apply(self, inputs, [pt.tensor(dtype="float64", shape=inputs[2].type.shape[2:])])

    def infer_shape(self, node: Apply, shapes: list) -> list:
        return [shapes[2][2:]]

    def pullback(self, inputs: list, outputs: list, cotangents: list) -> list:
        (x, amounts, table), (cotangent,) = inputs, cotangents
        return [
            amounts * self._slope(x, cotangent, table),
            Read(self.low, self.high)(x, cotangent, table),
            grad_undefined(self, 2, table),
        ]


@register_funcify_and_cache_key(_Piecewise)
def _compile_piecewise(op: _Piecewise, **kwargs: Any) -> tuple[Callable, str]:
    kernel, low, high = op.kernel, op.low, op.high

    @numba_njit
    def piecewise(x: np.ndarray, vector: np.ndarray, table: np.ndarray) -> np.ndarray:
        return kernel(x, vector, table, low, high)

    return piecewise, code_key(piecewise)
