"""The log posterior and its gradient at many raw points."""

from functools import cached_property

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import MergedTable, Table, merge_rows
from ppts.model import CompiledModel

# Points times cells of the table between two chances for Ctrl-C.
_WORK = 50_000_000
# A weight this small is what rounding or discounting left of a forgotten row.
_FORGOTTEN = 1e-9


class LogPosterior:
    """A model with its rows. Each result is a log density followed by its gradient.

    Attributes
    ----------
    evaluations : int
        Passes over the table, since its owner last cleared the count.
    """

    def __init__(self, model: CompiledModel) -> None:
        self.model, self.size = model, model.space.raw_size
        self._merged = MergedTable(model.rows.widths)
        self.evaluations = 0

    @cached_property
    def table(self) -> Table:
        """The rows that count: even at no weight, an outlier's density could overflow."""
        counts = self._merged.weights > _FORGOTTEN
        return self._merged if counts.all() else self.model.rows.table(self._merged.rows()[counts])

    def update(self, rows: Array) -> None:
        """Add rows to the sums, in which a negative weight cancels an earlier row."""
        self._merged.merge(rows if len(rows) == 1 else merge_rows(rows))
        vars(self).pop("table", None)

    def discount(self, factor: float) -> None:
        """Multiply the weight of every row so far."""
        self._merged.weights[:] *= factor
        vars(self).pop("table", None)

    def __call__(self, points: Array) -> tuple[Array, Array]:
        """Return the posterior's results, and the likelihood's part of them."""
        self.evaluations += len(points)
        likelihood = np.zeros((len(points), self.size + 1))
        if self.table.size:
            chunk = 1 + _WORK // (self.table.size * self.table.width)
            for start in range(0, len(points), chunk):
                some = slice(start, start + chunk)
                likelihood[some] = self.model.log_likelihood(
                    points[some], self.size + 1, self.table
                )
        return self.model.log_prior(points, self.size + 1) + likelihood, likelihood


def usable(results: Array) -> Array:
    """Tell which results are finite, and small enough to be squared."""
    return np.abs(results).max(axis=-1) < 1e100
