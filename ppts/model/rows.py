"""The flat row of a model: its columns, which likelihood terms it counts in, and its weight."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.model.columns import Column
from ppts.model.graphs import substitute
from ppts.model.indices import from_the_start, trust, zero_unless
from ppts.model.limits import Limit
from ppts.model.ranges import Ranges
from ppts.model.reader import ModelGraph, Term
from ppts.model.space import Space


class RowFormat:
    """How rows are laid out.

    After the columns come, if the likelihood has several terms, a flag for each that says whether
    the row counts in it; the weight comes last. A missing outcome is NaN. ``point`` is any valid
    point of the prior.
    """

    def __init__(
        self,
        graph: ModelGraph,
        columns: Mapping[str, Column],
        limits: Sequence[Limit],
        space: Space,
        point: Array,
    ) -> None:
        self._graph, self.columns = graph, columns
        self.names = {
            role: {name: column for name, column in columns.items() if column.role == role}
            for role in ("action", "context", "exposure", "outcome")
        }
        self.widths = [math.prod(column.shape) for column in columns.values()]
        self.inputs = {graph.inputs[name]: column.offset for name, column in columns.items()}
        self._flagged = len(graph.terms) > 1
        flags = [pt.dvector(f"counts in {term.name}") for term in graph.terms if self._flagged]
        weight = pt.dvector("weight")
        self.flags = slice(sum(self.widths), -1)
        for variable in [*flags, weight]:
            self.inputs[trust(variable)] = sum(self.widths)
            self.widths.append(1)
        self.width = sum(self.widths)
        self._blank = np.zeros(self.width)
        self._blank[self.flags.start :] = 1
        for column in self.names["outcome"].values():
            self._blank[column.cells] = np.nan
        self.row_log_likelihood = self._add_terms(flags)
        self.log_likelihood = (weight * self.row_log_likelihood).sum()
        self.ranges = Ranges(graph, self, limits, space, point)
        self.has_derived = any(graph.columns_read(each.expression) for each in self.ranges.limits)

    def blank(self, count: int) -> Array:
        """Make rows of weight one with no outcome."""
        return self._blank[None].repeat(count, axis=0)

    def table(self, rows: Array) -> Table:
        """Lay flat rows out for compiled functions."""
        return Table.of(self.widths, rows)

    def unpack(self, rows: Array) -> list[Array]:
        """Cut flat rows into the inputs of an interpreted graph."""
        return [
            np.ascontiguousarray(rows[:, column.cells]).reshape(len(rows), *column.shape)
            for column in self.columns.values()
        ]

    def flag(self, rows: Array) -> None:
        """Count each row in the terms whose outcomes it has."""
        if self._flagged:
            for position, term in enumerate(self._graph.terms, self.flags.start):
                rows[:, position] = ~np.isnan(rows[:, self.needed(term)]).any(axis=1)

    def needed(self, term: Term) -> list[int]:
        """Return the offsets of the outcomes that a term reads."""
        return [self.columns[name].offset for name in term.needs]

    def show(self, row: Array, names: Sequence[str]) -> str:
        """Describe some columns of a flat row for a message."""
        cells = {name: self.columns[name].decode(row[None]).tolist()[0] for name in names}
        return ", ".join(f"{name}={value!r}" for name, value in cells.items())

    def check_derived(self, rows: Array | Table) -> None:
        """Refuse rows that put an index or a bounded input, computed from columns, out of range."""
        if self.has_derived:
            self.ranges.check(rows.rows() if isinstance(rows, Table) else rows)

    def _add_terms(self, flags: list[Variable]) -> Variable:
        logps = [term.logp.sum(axis=list(range(1, term.logp.ndim))) for term in self._graph.terms]
        values = self._graph.values
        logps = [zero_unless(each, from_the_start(each, values, self.inputs)) for each in logps]
        if not flags:
            return logps[0]
        total = pt.zeros_like(flags[0])
        for logp, flag in zip(logps, flags, strict=True):
            # Selecting rows, rather than weighting by zero, keeps NaN out of the gradient.
            [counted] = flag.nonzero()
            [logp] = substitute([logp], {v: v[counted] for v in self._graph.inputs.values()})
            total = total[counted].inc(logp)
        return total
