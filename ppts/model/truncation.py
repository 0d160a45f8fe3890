"""Draws from `pm.Truncated`, however little of its base the bounds leave.

PyMC's own draws give up after many rejections, or overflow in the upper tail.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.tensor.random.type import RandomType

from ppts.kernels.machine import Array
from ppts.model.graphs import generators, rewire
from ppts.model.native import GraphFunction
from ppts.model.tails import mend_tails

_TRIES = 30
_FAR = 2.0**52


def drawing(
    inputs: Sequence[Variable], outputs: Sequence[Variable], compiled: bool = False
) -> GraphFunction:
    """Return a function that draws the outputs."""

    def replace(node: Apply, sources: list[Variable]) -> list[Variable] | None:
        if not isinstance(node.op, TruncatedRV):
            return None
        return [_Truncate(node)(*sources), *node.outputs[1:]]

    truncates = any(isinstance(node.op, TruncatedRV) for node in toposort(outputs))
    return GraphFunction(inputs, rewire(outputs, replace), compiled and not truncates)


class _Truncate(Op):
    """Draws by rejection and, where that is slow, by inverting the distribution function."""

    def __init__(self, node: Apply) -> None:
        self._type = node.outputs[0].type
        given = [source.type() for source in node.inputs[:-2]]
        self._random = [isinstance(source.type, RandomType) for source in given]
        base = node.op.base_rv_op.make_node(*given).default_output()
        parameters = [source for source in given if source not in generators([base])]
        value = pt.TensorType("float64", base.type.shape)()
        self._base = GraphFunction(parameters, [base])
        self._tails = GraphFunction(
            [*parameters, value],
            [mend_tails(tail(base, value, warn_rvs=False)) for tail in (pm.logcdf, pm.logccdf)],
        )

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, list(inputs), [self._type()])

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        *given, lower, upper = inputs
        rng = given[self._random.index(True)]
        parameters = [v for v, random in zip(given, self._random, strict=True) if not random]
        [drawn] = self._base(*parameters, rng=rng)
        for _ in range(_TRIES):
            if not (outside := (drawn < lower) | (drawn > upper)).any():
                break
            drawn = np.where(outside, self._base(*parameters, rng=rng)[0], drawn)
        else:
            low, high = (np.broadcast_to(end, drawn.shape).astype(float) for end in (lower, upper))
            inverted = self._invert(parameters, low, high, rng)
            drawn = np.where((drawn < lower) | (drawn > upper), inverted, drawn)
        outputs[0][0] = np.array(drawn, self._type.dtype)

    def _invert(self, parameters: list[Array], lower: Array, upper: Array, rng: Any) -> Array:
        whole = "int" in self._type.dtype

        def tails(value: Array) -> list[Array]:
            return self._tails(*parameters, np.asarray(np.floor(value) if whole else value))

        ends = [
            np.clip(end, -_FAR, _FAR) for end in (np.ceil(lower) - 1 if whole else lower, upper)
        ]
        (first, last), share = map(tails, ends), rng.random(lower.shape)
        below, above = (
            np.logaddexp(start + np.log1p(-share), stop + np.log(share))
            for start, stop in zip(first, last, strict=True)
        )
        if not (np.isfinite(below) & np.isfinite(above)).all():
            raise ValueError("The bounds of a truncated distribution leave it no mass.")
        # Halving on this scale finds a value of any size to full precision. Rounding on it must
        # not hide the last whole number.
        low, high = (np.arcsinh((end + whole / 2) * 1e200) for end in ends)
        for _ in range(64):
            middle = (low + high) / 2
            cdf, ccdf = tails(np.sinh(middle) / 1e200)
            past = np.where(below < above, cdf >= below, ccdf <= above)
            low, high = np.where(past, low, middle), np.where(past, middle, high)
        found = np.sinh(high) / 1e200
        return np.clip(np.floor(found) if whole else found, lower, upper)
