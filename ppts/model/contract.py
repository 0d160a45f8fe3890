"""Refuses models whose rows are not independent given the free variables."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.extra_ops import CumOp
from pytensor.tensor.math import All, Argmax, Dot
from pytensor.tensor.special import LogSoftmax, Softmax

from ppts.kernels.machine import Array
from ppts.model.dependence import reads
from ppts.model.graphs import generators
from ppts.model.native import GraphFunction, cause
from ppts.model.reader import ModelGraph, undeclared
from ppts.model.rows import RowFormat
from ppts.model.validity import without_checks

_MEND = (
    "Compute each row from its own values alone: centre and scale with fixed numbers, and place "
    "any basis on a fixed grid or domain."
)
_TRIAL_ROWS = 7


def trial_rows(
    graph: ModelGraph, layout: RowFormat, examples: Mapping[str, Any], rng: np.random.Generator
) -> Array:
    """Make varied rows that the model can read, from its own rows and the examples if any."""
    rows, guessed = layout.blank(_TRIAL_ROWS), []
    for name, column in layout.columns.items():
        cells, held = rows[:, column.cells], graph.held[name].astype(float)
        if name in examples or (len(held) and column.role != "outcome"):
            known = column.encode(examples[name]) if name in examples else held
            picks = np.linspace(0, len(known) - 1, _TRIAL_ROWS).astype(int)
            cells[:] = known[picks].reshape(cells.shape).clip(column.low, column.high)
            continue
        guessed.append(name)
        if column.integer:
            cells[:] = (np.arange(_TRIAL_ROWS)[:, None] % 2).clip(max=column.high)
        elif np.isfinite(column.high - column.low):
            cells[:] = rng.uniform(column.low, column.high, cells.shape)
        else:
            cells[:] = rng.uniform(0.1, 0.9, cells.shape)
    # An index such as year - 2020 says where its column lies.
    for position, limit in enumerate(layout.ranges.limits):
        names = [name for name in graph.columns_read(limit.expression) if name in guessed]
        if names and np.isfinite(limit.low):
            values = _attempt(layout.ranges.evaluate, position, rows)
            if not isinstance(values, Exception) and values.size and values.min() < limit.low:
                rows[:, layout.columns[names[0]].cells] += limit.low - values.min()
    return rows


def computable(
    graph: ModelGraph,
    layout: RowFormat,
    outputs: Iterable[Variable],
    point: list[Array],
    rows: Array,
) -> Array:
    """Replace the trial rows on which the model fails; real rows are checked as they come."""
    if not layout.has_derived:
        return rows
    function = GraphFunction([*graph.values, *graph.inputs.values()], list(outputs))
    results = [_attempt(function, *point, *layout.unpack(row[None])) for row in rows]
    kept = rows[[not isinstance(result, Exception) for result in results]]
    if not len(kept):
        layout.check_derived(rows[:1])
    return kept[np.arange(len(rows)) % len(kept)] if len(kept) else rows


def check_not_random(outputs: Mapping[str, Variable]) -> None:
    """Refuse densities and rewards that would differ each time that they were computed."""
    for name, output in outputs.items():
        if not reads(output).isdisjoint(generators([output])):
            raise ValueError(
                f"{name!r} draws a random value that is not one of the model's variables. Register "
                "it, as in pm.Normal('name', ...), instead of using .dist() in an expression. In "
                "place of a pm.Simulator, which has no density, write a likelihood."
            )


def check_rows_independent(
    graph: ModelGraph, outputs: Mapping[str, Variable], point: list[Array], columns: list[Array]
) -> None:
    """Check that each output gives a row the same value alone as among other rows."""
    count = len(columns[0])
    for name, output in outputs.items():
        output = without_checks(output)
        function = GraphFunction([*graph.values, *graph.inputs.values()], [output])
        try:
            [together] = function(*point, *columns)
            alone = [function(*point, *(c[[row]] for c in columns))[0] for row in range(count)]
        except Exception as error:
            raise ValueError(_why_it_fails(graph, name, function, point, columns, error)) from error
        if together.shape[:1] != (count,) or any(row.shape[:1] != (1,) for row in alone):
            mend = undeclared(graph.suspects) if graph.suspects else _MEND
            raise ValueError(
                f"{name!r} must have one independent value for each row, along its first axis, "
                f"but {count} rows give it shape {together.shape}. {mend}"
            )
        scale = np.abs(together[np.isfinite(together)], dtype=float).max(initial=0)
        slack = 1e-4 if graph.single else 1e-7
        same = np.allclose(together, np.concatenate(alone), slack, slack * scale / 100, True)
        if not same or _pools_rows(graph, output, point, columns):
            raise ValueError(
                f"In {name!r} one row's value depends on other rows, as with x - x.mean() or "
                f"cumsum. {_MEND}"
            )


def _why_it_fails(
    graph: ModelGraph,
    name: str,
    function: GraphFunction,
    point: list[Array],
    columns: list[Array],
    error: Exception,
) -> str:
    """Blame the number of rows only if some other number works."""
    held = len(next(iter(graph.held.values())))
    for count in {1, len(columns[0]), held or 1}:
        repeated = [column[np.zeros(count, int)] for column in columns]
        if not isinstance(_attempt(function, *point, *repeated), Exception):
            mend = (
                undeclared(graph.suspects)
                if graph.suspects
                else "Something in it has one entry per row of the starting history: make a "
                "known quantity a pm.Data named in context=, integrate an unknown one out, and "
                "give an observed variable shape=x.shape, not a number."
            )
            return f"{name!r} fails when the number of rows changes ({cause(error)}). {mend}"
    row = {key: column[0].tolist() for key, column in zip(graph.inputs, columns, strict=True)}
    return f"{name!r} fails with {cause(error)}, on trial rows such as {row}."


def _attempt(function: Callable[..., Any], *inputs: Any) -> Any:
    try:
        return function(*inputs)
    except Exception as error:
        return error


def _pools_rows(
    graph: ModelGraph, output: Variable, point: list[Array], columns: list[Array]
) -> bool:
    """Whether the graph sums or sorts along the rows, which a trial's values can hide."""
    pooled = [
        (node.inputs[0], axis)
        for node in {variable.owner for variable in reads(output) if variable.owner}
        for axis in _pooled_axes(node)
        if graph.columns_read(node.inputs[0])
    ]
    lengths = [source.shape[axis] for source, axis in pooled]
    measure = GraphFunction([*graph.values, *graph.inputs.values()], lengths)
    return measure(*point, *columns) != measure(*point, *(column[1:] for column in columns))


def _pooled_axes(node: Any) -> Iterable[int]:
    op, source = getattr(node.op, "core_op", node.op), node.inputs[0] if node.inputs else None
    # Assertions reduce with All.
    if isinstance(op, All) or source is None:
        return ()
    if isinstance(op, Dot):
        return [-1]
    if isinstance(node.op, CAReduce | CumOp | Argmax | Softmax | LogSoftmax):
        return range(source.ndim) if op.axis is None else np.ravel(op.axis).tolist()
    return ()
