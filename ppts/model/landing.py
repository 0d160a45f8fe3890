"""Tries which entry of a numbered dim each number of a column reaches.

Comparisons, products and nested indices can pick an entry in too many ways to read from a graph.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from numbers import Real
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from ppts.kernels.machine import Array
from ppts.model.columns import Column
from ppts.model.graphs import placeholder, substitute
from ppts.model.labels import check_landing, coords_of, moved_numbers
from ppts.model.limits import Limit, direct
from ppts.model.native import GraphFunction
from ppts.model.reader import ModelGraph
from ppts.model.rows import RowFormat
from ppts.model.validity import without_checks

_NUDGE = 1e-3


def check_labels_land(
    graph: ModelGraph,
    layout: RowFormat,
    examples: Mapping[str, Any],
    limits: Sequence[Limit],
    outputs: Sequence[Variable],
    point: list[Array],
    row: Array,
) -> None:
    """Refuse a column from which a coord's number reaches the entry of another label."""
    untraced = [
        column
        for name, column in layout.columns.items()
        if column.role != "outcome"
        and not (column.shape or any(limit.dim for limit in direct(limits, graph.inputs[name])))
    ]
    for dim, coord in coords_of(graph).items():
        if not (moved := moved_numbers(coord, None)):
            continue
        nudged = _nudging(graph, dim, outputs)
        tried = sorted({*range(len(coord))[:3], *map(coord.index, moved[:2])})
        nudges = {at: _NUDGE * (np.arange(len(coord)) == at) for at in tried}
        for column in untraced:
            # A lookup of another length holds other things, such as the stores of each region.
            if len(coord) < column.high < np.iinfo("int16").max:
                continue
            reached = partial(_reached, partial(nudged, *point), layout, row, column, nudges)
            if not (column.integer or column.name in examples) and reached(1.5):
                continue  # It is a measurement, which the model sorts into bins.
            if keys := _numbering(coord, list(nudges), reached):
                check_landing(graph, column, examples.get(column.name), dim, keys)


def _numbering(
    coord: list[Any], tried: list[int], reached: Callable[[float], list[int]]
) -> list[Any] | None:
    """Return the number that picks each entry, if they are the labels or count from 0 or 1."""
    count = len(coord)
    # A threshold, as in level[x > 0], or a slope gives one entry to many numbers.
    if count <= 2 and reached(max(count, *moved_numbers(coord, None)) + 1):
        return None
    # From one where a reference level has no entry, or the model subtracts for itself.
    for keys in coord, list(range(count)), list(range(1, count + 1)):
        if all(isinstance(keys[at], Real) and reached(keys[at]) == [at] for at in tried):
            return keys
    return None


def _reached(
    nudged: Callable[..., list[Array]],
    layout: RowFormat,
    row: Array,
    column: Column,
    nudges: Mapping[int, Array],
    number: float,
) -> list[int]:
    """List the entries, of those tried, that matter to a row with this number in a column."""
    rows = row[None].copy()
    rows[:, column.cells] = number
    with suppress(Exception):  # A number that the model cannot read reaches nothing.
        plain, *others = (
            np.concatenate(nudged(*layout.unpack(rows), nudge), axis=None)
            for nudge in (0 * nudges[0], *nudges.values())
        )
        same = partial(np.array_equal, plain, equal_nan=True)
        return [at for at, other in zip(nudges, others, strict=True) if not same(other)]
    return []


def _nudging(graph: ModelGraph, dim: str, outputs: Sequence[Variable]) -> GraphFunction:
    """Return the outputs, with a last input that is added to every variable along a dim."""
    nudge, nudged = placeholder("nudge", (len(graph.coords[dim]),)), {}
    for variable in ancestors(outputs):
        dims = graph.dims.get(graph.local(variable.name or ""), ())
        if dim in dims and len(dims) == variable.ndim and "float" in variable.dtype:
            along = pt.shape_padright(nudge, len(dims) - 1 - dims.index(dim))
            nudged[variable] = (variable + along).astype(variable.dtype)
    inputs = [*graph.values, *graph.inputs.values(), nudge]
    return GraphFunction(inputs, [without_checks(each) for each in substitute(outputs, nudged)])
