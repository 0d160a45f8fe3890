"""Posterior draws that are kept for propensities, where fresh ones would cost the most."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import merge_rows, negated
from ppts.kernels.weights import Weights
from ppts.model import CompiledModel

_MOST_WAITING = 2000


class Panel:
    """Draws that new rows reweigh, until they are worth less than half their number."""

    def __init__(self, model: CompiledModel, points: Array) -> None:
        self._model, self._points = model, points
        self._log_weights = np.zeros(len(points))
        self._waiting: list[Array] = []
        self._count = 0

    def update(self, rows: Array) -> None:
        """Note new rows."""
        self._count += len(rows)
        if self._count <= _MOST_WAITING:
            self._waiting.append(rows.copy())

    def remove(self, rows: Array) -> None:
        """Note that earlier rows no longer count."""
        self.update(negated(rows))

    def draws(self) -> Array | None:
        """Return the draws, resampled to equal weights, or None once they are worn out."""
        if self._count > _MOST_WAITING:
            return None
        with np.errstate(invalid="ignore"):
            if self._waiting:
                # Merged, a row that came and went leaves no rounding error.
                rows, self._waiting, self._count = merge_rows(np.concatenate(self._waiting)), [], 0
                table = self._model.rows.table(rows)
                logps = self._model.row_log_likelihood(self._points, len(rows), table)
                self._log_weights += logps @ rows[:, -1]
            weights = Weights(self._log_weights)
        if not weights.effective >= len(self._points) / 2:
            return None
        return self._points[weights.systematic(0.5)]
