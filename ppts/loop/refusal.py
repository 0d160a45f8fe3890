"""Says why the likelihood gives a row no density."""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array
from ppts.model import CompiledModel, RowError
from ppts.model.native import GraphFunction, cause
from ppts.model.outcomes import needs_of
from ppts.model.reader import Term


def refusal(model: CompiledModel, row: Array, points: Array, position: int | None) -> RowError:
    """Return the error for a row whose density is finite at none of the points."""
    graph, layout = model.graph, model.rows
    inputs, columns = [*graph.values, *graph.inputs.values()], layout.unpack(row[None])
    found = []
    for term in graph.terms:
        if np.isnan(row[layout.needed(term)]).any():
            continue
        needs = needs_of(graph, term)
        function = GraphFunction(inputs, [term.logp.sum(), *(condition for _, condition in needs)])
        results, failure = [], None
        for point in points:
            try:
                results.append(function(*model.space.split(point), *columns))
            except Exception as error:
                failure = error
        if failure and not results:
            given = layout.show(row, names := graph.columns_read(term.logp))
            return RowError(
                f"At {given}, {term.name!r} fails with {cause(failure)}.", names[0], position
            )
        logps, *met = np.array(results, dtype=float).T
        broken = [need for need, holds in zip(needs, met, strict=True) if not holds.any()]
        found.append((np.isfinite(logps).mean(), term, logps, broken))
    _, term, logps, broken = min(found, key=lambda entry: entry[0])
    return RowError(*_reason(model, row, term, logps, broken), position)


def conflict(model: CompiledModel, row: Array, position: int | None) -> RowError:
    """Return the error for a row that is possible alone, but not after the rows before it."""
    names = model.rows.names
    told = [name for name, column in names["outcome"].items() if not np.isnan(row[column.offset])]
    given = model.rows.show(row, [*names["action"], *names["context"], *names["exposure"]])
    return RowError(
        f"Outcome {model.rows.show(row, told)} given {given} contradicts the earlier rows: no "
        "value of the free variables was found that could have given them all. Correct the "
        "value, or choose a likelihood with a wider support.",
        told[0],
        position,
    )


def _reason(
    model: CompiledModel, row: Array, term: Term, logps: Array, broken: list[Any]
) -> tuple[str, str]:
    """Return a message, and the column most at fault."""
    graph, show = model.graph, model.rows.show
    for text, condition in broken:
        # An action was on offer, so what came with it is the likelier slip.
        if names := sorted(graph.columns_read(condition), key=lambda n: graph.roles[n] == "action"):
            return (
                f"Column {names[0]!r} gives {term.name!r} an invalid parameter at "
                f"{show(row, names)}: it needs {text}. Correct the value, or leave the row out.",
                names[0],
            )
    name = term.outcome or next(iter(model.rows.names["outcome"]))
    others = [other for other in graph.columns_read(term.logp) if other != name]
    given = f" given {show(row, others)}" if others else ""
    if broken:
        fault = f"has no density{given}, since {term.name!r} needs {broken[0][0]}"
    elif (logps == np.inf).any():
        fault = f"lies where the density of {term.name!r} is infinite{given}"
    elif np.isnan(logps).all():
        fault = f"makes the density of {term.name!r} NaN{given}"
    else:
        fault = f"is outside the support of {term.name!r}{given}"
    mend = "Correct the value, or choose a likelihood that allows it."
    return f"Outcome {show(row, [name])} {fault}. {mend}", name
