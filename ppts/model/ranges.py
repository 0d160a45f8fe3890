"""Refuses rows from which the model computes an index out of range, or cannot compute at all."""

from collections.abc import Sequence, Set
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pytensor.tensor as pt

from ppts.kernels.machine import Array
from ppts.model.columns import RowError
from ppts.model.dependence import reads
from ppts.model.graphs import unwrap
from ppts.model.limits import Limit
from ppts.model.native import GraphFunction, Native, cause
from ppts.model.reader import ModelGraph
from ppts.model.space import Space

if TYPE_CHECKING:
    from ppts.model.rows import RowFormat

_CLIP = "if a switch passes over it, clip it in the model, as in pt.maximum(arm - 1, 0)"


class Ranges:
    """The limits on expressions that are not columns themselves.

    One that also reads a free variable must hold at each of many points of the prior. Should a
    rarer point break it, compiled code fails there: the row has zero density and is forbidden.
    """

    def __init__(
        self,
        graph: ModelGraph,
        layout: "RowFormat",
        limits: Sequence[Limit],
        space: Space,
        point: Array,
    ) -> None:
        self._graph, self._layout, self._space, self._point = graph, layout, space, point
        self.limits = [limit for limit in limits if unwrap(limit.expression) not in layout.inputs]
        inputs = [*graph.values, *graph.inputs.values()]
        self._all = GraphFunction(inputs, [limit.expression for limit in self.limits])
        self._each = [GraphFunction(inputs, [limit.expression]) for limit in self.limits]
        self.varying = [
            limit
            for limit in self.limits
            if limit.index and not reads(limit.expression).isdisjoint(graph.values)
        ]

    def check(self, rows: Array) -> None:
        """Raise a `RowError` for the first row that breaks a limit."""
        self.check_at(self._point, rows)
        if self.varying and len(rows):
            table = self._layout.table(np.nan_to_num(rows))
            for point in self._points[self._breaks(self._points, 1, table)[:, 0] != 0]:
                self.check_at(point, rows)

    def check_free(self) -> None:
        """Refuse a model whose free variables alone can put an index out of range."""
        for position, limit in enumerate(self.limits):
            if limit.index and not self._graph.along_rows(limit.expression):
                rows = self._layout.blank(1)
                for point in self._points:
                    if self._fault(position, point, rows):
                        self._refuse(position, point, rows, np.arange(1))

    def breaks(self, point: Array, rows: Array, unknown: Set[str]) -> bool:
        """Whether a rare point puts an index out of range, as far as the known columns tell."""
        return any(
            self._fault(position, point, rows) and not self._fault(position, self._point, rows)
            for position, limit in enumerate(self.limits)
            if limit in self.varying and unknown.isdisjoint(self._reads(limit))
        )

    def evaluate(self, position: int, rows: Array, point: Array | None = None) -> Array:
        """Compute the expression of one limit."""
        return self._each[position](*self._inputs(self._point if point is None else point, rows))[0]

    @cached_property
    def _points(self) -> Array:
        return np.vstack([self._space.extremes(), self._space.typical])

    @cached_property
    def _breaks(self) -> Native:
        """From a point and a table to how many limits are broken, or NaN."""
        broken = [
            pt.any(pt.lt(limit.expression, limit.low) | pt.gt(limit.expression, limit.high))
            if np.isfinite(limit.low)
            else pt.isnan(limit.expression.sum().astype("float64"))
            for limit in self.varying
        ]
        return Native(self._graph.values, self._layout.inputs, [pt.sum(broken)])

    def _inputs(self, point: Array, rows: Array) -> list[Array]:
        return [*self._space.split(point), *self._layout.unpack(np.nan_to_num(rows))]

    def check_at(self, point: Array, rows: Array) -> None:
        """Check the rows at one point."""
        try:
            results: Sequence[Array | None] = self._all(*self._inputs(point, rows))
        except Exception:
            # Met again below, one limit at a time, where it is reported.
            results = [None] * len(self.limits)
        for position, (limit, values) in enumerate(zip(self.limits, results, strict=True)):
            if values is not None and not _outside(limit, values).any():
                continue
            offsets = [self._layout.columns[name].offset for name in self._reads(limit)]
            known = np.flatnonzero(~np.isnan(rows[:, offsets]).any(axis=1))
            if len(known) and self._fault(position, point, rows[known]):
                self._refuse(position, point, rows, known)

    def _fault(self, position: int, point: Array, rows: Array) -> str | Exception | None:
        """Say how some rows break a limit, if they do."""
        limit = self.limits[position]
        try:
            values = self.evaluate(position, rows, point)
        except Exception as error:
            # The user's own code may fail for some parameters only, which then have no density.
            varies = not (limit.index or reads(limit.expression).isdisjoint(self._graph.values))
            excused = varies and point is self._point and self._runs_somewhere(position, rows)
            return None if excused else error
        if not (outside := _outside(limit, values)).any():
            return None
        return f"{values[outside].flat[0]:g}, which must be from {limit.low:g} to {limit.high:g}"

    def _runs_somewhere(self, position: int, rows: Array) -> bool:
        return any(not self._fault(position, point, rows) for point in self._space.typical[:16])

    def _refuse(self, position: int, point: Array, rows: Array, known: Array) -> None:
        while len(known) > 1:
            first, second = np.array_split(known, 2)
            known = first if self._fault(position, point, rows[first]) else second
        limit, [row] = self.limits[position], known
        if not (fault := self._fault(position, point, rows[known])):
            return  # Each row is possible alone.
        names, found = self._reads(limit), reads(limit.expression)
        drawn = {
            free.name: value
            for free, value in zip(self._graph.free, self._space.split(point), strict=True)
            if free.value in found
        }
        given = [self._layout.show(rows[row], names)] if names else []
        given += [
            f"{name}={np.array2string(value, precision=3, threshold=8)} (which the prior allows)"
            for name, value in drawn.items()
        ]
        if isinstance(fault, str):
            what = f"computes {fault}. Correct the value or, {_CLIP}."
        elif isinstance(fault, IndexError):
            what = f"indexes out of range ({cause(fault)}). Correct the value or, {_CLIP}."
        else:
            what = f"fails with {cause(fault)}. Correct the value, or the code that raised this."
        raise RowError(
            f"From {' and '.join(given)} the model {what}",
            names[0] if names else "",
            int(row) if names and len(rows) > 1 else None,
        ) from (fault if isinstance(fault, Exception) else None)

    def _reads(self, limit: Limit) -> list[str]:
        return self._graph.columns_read(limit.expression)


def _outside(limit: Limit, values: Array) -> Array:
    return np.asarray((values < limit.low) | (values > limit.high))
