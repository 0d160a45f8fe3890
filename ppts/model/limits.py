"""The ranges that a model can read its columns in, so that compiled code need not check them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort
from pytensor.tensor.basic import Join
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor, indices_from_subtensor

from ppts.kernels.machine import Array
from ppts.model.dependence import is_foreign, reads
from ppts.model.graphs import scalar_name, unwrap
from ppts.model.indices import indices
from ppts.model.native import GraphFunction
from ppts.model.reader import ModelGraph


@dataclass(frozen=True)
class Limit:
    """An expression that must stay in a range or, if that is infinite, merely be computable.

    If it is an ``index``, ``dim`` names the dimension that it runs along. Where that cannot be
    traced, ``near`` names those of the right length from which its array is made, or that
    extend such a one. If the array is joined from parts, ``joined`` holds the label at each
    position, or None where a part has no coord.
    """

    expression: Variable
    low: float = -math.inf
    high: float = math.inf
    index: bool = False
    dim: str | None = None
    near: tuple[str, ...] = ()
    joined: tuple[Any, ...] = ()


def find_limits(graph: ModelGraph, outputs: Sequence[Variable], point: list[Array]) -> list[Limit]:
    """Find every index, every bounded input and every call of the user's code, inner ones first."""
    nodes = list(toposort(outputs))
    domains = {node: _domain(graph, node) for node in nodes if hasattr(node.op, "domain")}
    bounded = [limit for limit in domains.values() if limit]
    row = [
        np.full((1, *column.type.shape[1:]), np.clip(0.0, *direct_range(bounded, column)))
        for column in graph.inputs.values()
    ]
    limits: list[Limit] = []
    for node in nodes:
        if node in domains:
            limits += filter(None, [domains[node]])
        elif any(isinstance(source.type, RandomType) for source in node.inputs):
            continue  # A random variable is there only for its shape.
        elif is_foreign(node.op) and graph.columns_read(node.outputs[0]):
            limits.append(Limit(node.outputs[0]))
        elif _indexes_inside(node) and _varies(graph, node.outputs[0]):
            # Its indices are out of reach, but running it checks them.
            limits.append(Limit(node.outputs[0], index=True))
        for axis, index in indices(node):
            array = node.inputs[0]
            if _varies(graph, array.shape[axis]):
                limits.append(Limit(node.outputs[0], index=True))
            elif _varies(graph, index):
                length = array.type.shape[axis] or _measure(graph, array.shape[axis], point, row)
                # Counting from the end is a slip where a column is read, and a habit elsewhere.
                low = 0 if graph.columns_read(index) else -length
                dims = _dim_of(graph, array, axis), _dims_near(graph, array, length)
                joined = () if dims[0] else _joined(graph, array, axis, point, row)
                limits.append(Limit(pt.as_tensor(index), low, length - 1, True, *dims, joined))
    return limits


def direct(limits: Sequence[Limit], column: Variable) -> list[Limit]:
    """Return the limits on a column itself."""
    return [limit for limit in limits if unwrap(limit.expression) is column]


def passed_on(limits: Sequence[Limit], column: Variable) -> list[Limit]:
    """Return the indices that are a column itself, at least where no clip or switch steps in."""

    def passes(expression: Variable) -> bool:
        inner = unwrap(expression)
        name = scalar_name(inner)
        if name in ("Clip", "Maximum", "Minimum", "ScalarMaximum", "ScalarMinimum", "Switch"):
            return any(map(passes, inner.owner.inputs[name == "Switch" :]))
        return inner is column

    return [limit for limit in limits if limit.index and passes(limit.expression)]


def direct_range(limits: Sequence[Limit], column: Variable) -> tuple[float, float]:
    """Return the range that the limits on a column itself leave it."""
    own = direct(limits, column)
    return (
        max((limit.low for limit in own), default=-math.inf),
        min((limit.high for limit in own), default=math.inf),
    )


def _domain(graph: ModelGraph, node: Apply) -> Limit | None:
    position, low, high = node.op.domain()
    source, continuous = node.inputs[position], [f.value for f in graph.free if not f.discrete]
    decided = graph.columns_read(source) and reads(source).isdisjoint(continuous)
    return Limit(source, low, high) if decided else None


def _indexes_inside(node: Apply) -> bool:
    op = getattr(node.op, "core_op", node.op)
    return isinstance(op, HasInnerGraph) and any(
        _indexes_inside(inner) or any(reads(i) & set(op.inner_inputs) for _, i in indices(inner))
        for inner in toposort(op.inner_outputs)
    )


def _varies(graph: ModelGraph, expression: Variable) -> bool:
    return not reads(expression).isdisjoint([*graph.values, *graph.inputs.values()])


def _measure(graph: ModelGraph, length: Variable, point: list[Array], row: list[Array]) -> int:
    return int(GraphFunction([*graph.values, *graph.inputs.values()], [length])(*point, *row)[0])


def _dims_near(graph: ModelGraph, array: Variable, length: int) -> tuple[str, ...]:
    named = (graph.dims.get(graph.local(source.name or ""), ()) for source in ancestors([array]))
    own = [dim for dims in named for dim in dims if dim in graph.coords]
    fitting = [dim for dim, coord in graph.coords.items() if len(coord) == length]
    # A coord with a reference level extends the one of the free levels.
    parts = [set(graph.coords[dim]) for dim in own if 0 < len(graph.coords[dim]) < length]
    wider = (dim for dim in fitting if any(part < set(graph.coords[dim]) for part in parts))
    return tuple(dim for dim in fitting if dim in own) or tuple(wider)


def _joined(
    graph: ModelGraph, array: Variable, axis: int, point: list[Array], row: list[Array]
) -> tuple[Any, ...]:
    node = array.owner
    if node and isinstance(node.op, Elemwise):
        sources = (v for v in node.inputs if v.type.shape[axis] != 1)
        return next(filter(None, (_joined(graph, v, axis, point, row) for v in sources)), ())
    if not (node and isinstance(node.op, Join)):
        return ()
    labels: list[Any] = []
    for part in (v for v in node.inputs if v.ndim == array.ndim):
        coord = graph.coords.get(_dim_of(graph, part, axis))
        labels += [None] * _measure(graph, part.shape[axis], point, row) if coord is None else coord
    # Parts that are joined along another axis do not add up to this one.
    return tuple(labels) if len(labels) == _measure(graph, array.shape[axis], point, row) else ()


def _dim_of(graph: ModelGraph, array: Variable, axis: int) -> str | None:
    """Name an axis, following it back to a variable with dims."""
    dims = graph.dims.get(graph.local(array.name or ""), ())
    if len(dims) == array.ndim and dims[axis]:
        return dims[axis]
    node = array.owner
    if node and isinstance(node.op, DimShuffle) and node.op.new_order[axis] != "x":
        return _dim_of(graph, node.inputs[0], node.op.new_order[axis])
    if node and isinstance(node.op, Subtensor | AdvancedSubtensor):
        # Count from the end, along axes that are taken whole.
        taken = indices_from_subtensor(node.inputs[1:], node.op.idx_list)
        source = node.inputs[0]
        whole = [not isinstance(index, Variable) and index == slice(None) for index in taken]
        whole += [True] * (source.ndim - len(whole))
        if all(whole[axis - array.ndim :]):
            return _dim_of(graph, source, source.ndim + axis - array.ndim)
        return _dim_of(graph, source, axis) if all(whole[: axis + 1]) else None
    if node and (isinstance(node.op, Elemwise | CumOp) or unwrap(array) is not array):
        sources = [v for v in node.inputs if getattr(v, "ndim", None) == array.ndim]
        found = (_dim_of(graph, v, axis) for v in sources if v.type.shape[axis] != 1)
        return next(filter(None, found), None)
    return None
