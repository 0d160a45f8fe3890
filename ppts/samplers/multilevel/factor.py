"""A root of a covariance that is dense in a few columns, fitted to secants of a gradient."""

from collections.abc import Callable
from typing import NamedTuple, Self

import numpy as np

from ppts.kernels.machine import Array

# From columns to the Hessian of minus the log density times each. It is NaN past the support.
type Curvature = Callable[[Array], Array]

_PROBES = 8
# A coupling weaker than this, in deviations, is not worth a gradient.
_WEAK = 0.2
# No one fit is trusted to widen or narrow a variance by more.
_FLATTEST, _STEEPEST = 1e-2, 1e8


class Factor(NamedTuple):
    """A matrix with ``columns`` at the places ``dense``, and elsewhere just a ``diagonal``."""

    dense: Array
    columns: Array
    diagonal: Array

    @classmethod
    def identity(cls, size: int, dense: Array) -> Self:
        """Return the identity."""
        columns, diagonal = np.zeros((size, len(dense))), np.ones(size)
        columns[dense, np.arange(len(dense))], diagonal[dense] = 1, 0
        return cls(dense, columns, diagonal)

    def times(self, vector: Array) -> Array:
        """Turn a standard step into a real one."""
        return self.diagonal * vector + self.columns @ vector[self.dense]

    def solve(self, step: Array) -> Array:
        """Turn a real step into a standard one."""
        head = np.linalg.solve(self.columns[self.dense], step[self.dense])
        standard = (step - self.columns @ head) / np.where(self.diagonal, self.diagonal, 1)
        standard[self.dense] = head
        return standard

    def whiten(self, gradient: Array) -> Array:
        """Turn a real gradient into a standard one."""
        standard = self.diagonal * gradient
        standard[self.dense] = gradient @ self.columns
        return standard

    def rows(self, count: int) -> Array:
        """Return the first rows of the matrix."""
        return np.array([self.whiten(row) for row in np.eye(count, len(self.diagonal))])

    def rescaled(self, curvature: Curvature, among: Array, rng: np.random.Generator) -> Self:
        """Correct some of the diagonal, by Hutchinson's estimate."""
        steps = np.zeros((len(self.diagonal), _PROBES))
        steps[among] = self.diagonal[among, None] * rng.choice([-1, 1], (len(among), _PROBES))
        bends = np.nan_to_num((steps * curvature(steps))[among].mean(axis=1), nan=4.0)
        diagonal = self.diagonal.copy()
        # No noise is much narrower than its own Gaussian made it.
        diagonal[among] = np.maximum(diagonal[among] / np.abs(bends).clip(_FLATTEST) ** 0.5, 0.5)
        return self._replace(diagonal=diagonal)

    def refitted(self, curvature: Curvature) -> tuple[Self, bool]:
        """Correct the columns; also say whether they were near right."""
        columns, bent = self.columns, curvature(self.columns)
        if (lost := np.isnan(bent).any(axis=0)).any():
            return self._replace(columns=columns * np.where(lost, 0.1, 1.0)), False
        # The other coordinates follow each column to their mode, along the ways that it pulls them.
        ways, pulls, _ = np.linalg.svd(self.diagonal[:, None] * bent, full_matrices=False)
        ways, square = self.diagonal[:, None] * ways[:, pulls > _WEAK], columns.T @ bent
        if ways.size and not np.isnan(inner := ways.T @ curvature(ways)).any():
            ways = ways @ _inverse_root(inner)[0]
            columns, square = columns - ways @ (pulled := ways.T @ bent), square - pulled.T @ pulled
        root, near = _inverse_root(square)
        return self._replace(columns=columns @ root), near


def _inverse_root(square: Array) -> tuple[Array, bool]:
    """Return the symmetric one, which changes each column least; and whether it is near one."""
    values, vectors = np.linalg.eigh((square + square.T) / 2)
    values = np.abs(values).clip(_FLATTEST, _STEEPEST)
    return (vectors / np.sqrt(values)) @ vectors.T, bool(values.min() > 0.1 and values.max() < 10)
