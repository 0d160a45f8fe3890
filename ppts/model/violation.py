"""How far a point lies outside the support, which a density of zero does not tell."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pymc.logprob.utils import CheckParameterValue
from pytensor.gradient import NullTypeGradError, grad
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor.basic import Alloc, MakeVector
from pytensor.tensor.math import All, Any

from ppts.kernels.machine import Array
from ppts.model.dependence import reads
from ppts.model.graphs import scalar_name, substitute, unwrap
from ppts.model.native import GraphFunction
from ppts.model.reader import ModelGraph
from ppts.model.rows import RowFormat
from ppts.model.space import Space
from ppts.model.validity import without_checks


class Violation:
    """The comparisons on which the prior and the likelihood turn to zero."""

    def __init__(self, graph: ModelGraph, space: Space, layout: RowFormat) -> None:
        self._graph, self._space, self._layout = graph, space, layout

    def worst(self, raw: Array, rows: Array) -> tuple[float, Array]:
        """Return the widest gap by which a comparison fails, and its continuous gradient."""
        widest, slope = 0.0, np.zeros(self._space.continuous)
        for needed, function in self._functions:
            if len(known := rows[~np.isnan(rows[:, needed]).any(axis=1)]):
                try:
                    gap, *slopes = function(
                        *self._space.split_raw(raw), *self._layout.unpack(known)
                    )
                except Exception:
                    return np.inf, slope  # As in compiled code, where a failure is zero density.
                if gap > widest:
                    widest, slope = float(gap), np.concatenate([np.ravel(s) for s in slopes])
        return widest, slope

    @cached_property
    def _functions(self) -> list[tuple[list[int], GraphFunction]]:
        graph, functions = self._graph, []
        moving = [free.raw for free in graph.free if not free.discrete]
        constrained = {free.value: free.constrained for free in graph.free}
        logps = substitute([term.logp for term in graph.terms], constrained)
        needs = [*map(self._layout.needed, graph.terms), []]
        for needed, logp in zip(needs, [*logps, graph.log_prior], strict=True):
            if gaps := [gap for gap in _gaps(logp) if not reads(gap).isdisjoint(moving)]:
                gap = without_checks(_widest(gaps))
                try:
                    slopes = grad(gap, moving, disconnected_inputs="ignore")
                except (NotImplementedError, NullTypeGradError):
                    continue  # With no slope to follow, only trials can find this support.
                inputs = [*self._space.raws, *graph.inputs.values()]
                functions.append((needed, GraphFunction(inputs, [gap, *slopes])))
        return functions


def _gaps(logp: Variable) -> list[Variable]:
    gaps = []
    for node in toposort([logp]):
        if isinstance(node.op, CheckParameterValue):
            gaps += [_gap(condition, True) for condition in node.inputs[1:]]
        elif scalar_name(node.outputs[0]) == "Switch":
            condition, *branches = node.inputs
            for wanted, branch in zip((False, True), branches, strict=True):
                if _is_impossible(branch):
                    gaps.append(_gap(condition, wanted))
    return gaps


def _is_impossible(branch: Variable) -> bool:
    branch = unwrap(branch)
    if branch.owner and isinstance(branch.owner.op, Alloc):
        return _is_impossible(branch.owner.inputs[0])
    return isinstance(branch, Constant) and bool(np.all(branch.data == -np.inf))


def _gap(condition: Variable, wanted: bool) -> Variable:
    """Return what is positive where a condition is not as wanted, and shrinks on the way there."""
    name, node = scalar_name(condition), condition.owner
    if name in ("LT", "LE", "GT", "GE"):
        left, right = (side.astype("float64") for side in node.inputs)
        return left - right if (name in ("LT", "LE")) == wanted else right - left
    if name == "Invert":
        return _gap(node.inputs[0], not wanted)
    if name in ("AND", "OR", "Mul"):
        first, *others = (_gap(part, wanted) for part in node.inputs)
        for other in others:
            # A switch, since the gradient of a maximum is NaN beside an infinite bound.
            wider = first > other
            first = pt.switch(wider if (name != "OR") == wanted else ~wider, first, other)
        return first
    if (inner := unwrap(condition)) is not condition and inner.ndim in (0, condition.ndim):
        return _gap(inner, wanted)
    if node and isinstance(node.op, All if wanted else Any):
        source = node.inputs[0]
        joined = source.owner and isinstance(source.owner.op, MakeVector)
        return _widest(
            [_gap(part, wanted) for part in (source.owner.inputs if joined else [source])]
        )
    return pt.constant(0.0, dtype="float64")


def _widest(gaps: Sequence[Variable]) -> Variable:
    flat = pt.concatenate([pt.zeros(1), *(gap.ravel() for gap in gaps)])
    # One entry, since a maximum would add up the gradients of those that tie.
    return flat[pt.switch(pt.isnan(flat), 0, flat).argmax()]
