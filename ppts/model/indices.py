"""Finds a graph's indices, and keeps those that a parameter decides inside their arrays."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.rewriting.basic import graph_rewriter
from pytensor.graph.traversal import toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.scalar import ScalarType
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.subtensor import (
    AdvancedIncSubtensor,
    AdvancedSubtensor,
    IncSubtensor,
    Subtensor,
    indices_from_subtensor,
)

from ppts.model.dependence import reads
from ppts.model.graphs import remake, rewire

_in_range = CheckAndRaise(IndexError, "an index is out of range")


def indices(node: Apply) -> Iterator[tuple[int, Variable]]:
    """Yield each axis of the first input that a node indexes by whole numbers, and those."""
    batched = isinstance(node.op, Blockwise)
    op, axis = (node.op.core_op, node.op.batch_ndim(node)) if batched else (node.op, 0)
    if not isinstance(op, AdvancedSubtensor | AdvancedIncSubtensor | Subtensor | IncSubtensor):
        return
    first = 2 if isinstance(op, AdvancedIncSubtensor | IncSubtensor) else 1
    for index in indices_from_subtensor(node.inputs[first:], op.idx_list):
        mask = getattr(index, "dtype", None) == "bool"
        if isinstance(index, Variable) and not mask:
            yield axis, index
        axis += index.ndim if mask else 1


def read_by_value(outputs: Sequence[Variable]) -> set[Variable]:
    """Return the variables whose values the outputs depend on, other than through an index."""

    def cut(node: Apply, inputs: list[Variable]) -> Sequence[Variable]:
        used = {index for _, index in indices(node)}
        for at, source in enumerate(node.inputs):
            if at and source in used:
                inputs[at] = source.type()
        return remake(node, inputs)

    return reads(*rewire(outputs, cut))


def trust(column: Variable) -> Variable:
    """Mark an input whose indices are checked before any row reaches compiled code."""
    column.tag.trusted = True
    return column


@graph_rewriter
def check_indices(fgraph: Any) -> None:
    """Make compiled code fail, and not read past an array, at an index that is not trusted."""
    doubtful = [v for v in fgraph.inputs if not getattr(v.tag, "trusted", False)]
    for node in fgraph.toposort():
        for position, index, length in _decided_by(node, doubtful):
            checked = _in_range(index, _inside(index, length))
            fgraph.change_node_input(
                node, position, _like(checked, node.inputs[position]), "check_indices"
            )


def zero_outside(logp: Variable, values: Collection[Variable]) -> Variable:
    """Give zero density, safely, where free values put an index out of range."""
    conditions = []

    def clip(node: Apply, inputs: list[Variable]) -> Sequence[Variable] | None:
        node = remake(node, inputs)[0].owner
        for position, index, length in _decided_by(node, values):
            conditions.append(_inside(index, length))
            clipped = pt.clip(index, -length, length - 1).astype(index.dtype)
            inputs[position] = _like(clipped, inputs[position])
        return remake(node, inputs)

    [logp] = rewire([logp], clip)
    return zero_unless(logp, conditions)


def from_the_start(
    output: Variable, values: Collection[Variable], columns: Collection[Variable]
) -> list[Variable]:
    """Say of each index that reads both free values and columns that it is not negative.

    Such a one would be read from the end of its array, and compiled code would not fail.
    """
    return [
        pt.all(index >= 0)
        for node in toposort([output])
        for _, index in indices(node)
        if not ((found := reads(index)).isdisjoint(values) or found.isdisjoint(columns))
    ]


def zero_unless(logp: Variable, conditions: Sequence[Variable]) -> Variable:
    """Give zero density unless the conditions on some indices hold."""
    return pt.switch(pt.all(conditions), logp, -np.inf) if conditions else logp


def require(output: Variable, conditions: Sequence[Variable]) -> Variable:
    """Fail unless the conditions on some indices hold."""
    return _in_range(output, *conditions) if conditions else output


def _decided_by(
    node: Apply, variables: Collection[Variable]
) -> list[tuple[int, Variable, Variable]]:
    """List each index that the variables may put out of range: its input, itself, its limit."""
    found = []
    pairs = list(indices(node))
    # The indices are the last inputs, and one variable may serve for several axes.
    unused = list(range(1, len(node.inputs)))
    for axis, index in reversed(pairs):
        position = next(at for at in reversed(unused) if node.inputs[at] is index)
        unused.remove(position)
        if not reads(index, length := node.inputs[0].shape[axis]).isdisjoint(variables):
            found.append((position, pt.as_tensor(index), length))
    return found


def _inside(index: Variable, length: Variable) -> Variable:
    return pt.all((index >= -length) & (index < length))


def _like(index: Variable, original: Variable) -> Variable:
    return pt.scalar_from_tensor(index) if isinstance(original.type, ScalarType) else index
