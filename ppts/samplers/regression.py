"""The exact posterior of a Gaussian linear model, as a triangular least-squares system.

Rotating each row into the triangle never squares the condition number, as a precision matrix
would, so near-collinear features and vague priors keep their digits.
"""

from typing import Any

import numpy as np

from ppts.kernels.cache import compiler
from ppts.kernels.machine import Array, copy, evaluate, inner, kernel
from ppts.model import CompiledModel
from ppts.model.conjugate import Regression
from ppts.samplers.base import Belief

# Multiplications between two chances for Ctrl-C.
_WORK = 200_000_000


class RegressionBelief(Belief):
    """``triangle[:, :-1] @ coefficients - triangle[:, -1]`` is standard Normal, given the variance.

    ``ends`` holds where each row of the triangle turns to zeros, so that arms with separate
    coefficients cost only their own block.
    """

    def __init__(self, model: CompiledModel, rng: np.random.Generator, form: Regression) -> None:
        super().__init__(model, rng)
        self._form, size = form, len(form.prior)
        self._triangle, self._ends = np.zeros((size, size + 1)), np.zeros(size, dtype=int)
        _add_equations(self._triangle, self._ends, form.prior, 1.0)
        self._least = np.diag(self._triangle).copy()
        self._rows = self._squares = 0.0
        self._chunk = 1 + _WORK // size**2

    def update(self, rows: Array) -> None:
        for start in range(0, len(rows), self._chunk):
            weight, squares = _add_rows(
                self._form.design.address,
                rows[start : start + self._chunk],
                self._triangle,
                self._ends,
                self._least,
            )
            self._rows += weight
            self._squares += squares

    def discount(self, factor: float) -> None:
        self._triangle *= np.sqrt(factor)
        self._rows *= factor
        self._squares *= factor
        self._squares += _add_equations(self._triangle, self._ends, self._form.prior, 1 - factor)

    def draws(self, count: int) -> Array:
        points, variance = self.rng.standard_normal((count, len(self._ends))), self._form.variance
        if variance is None:
            _solve(self._triangle, self._ends, points)
            return points
        scale = variance.scale + max(self._squares, 0) / 2
        variances = scale / self.rng.standard_gamma(variance.shape + self._rows / 2, (count, 1))
        points *= np.sqrt(variances)
        _solve(self._triangle, self._ends, points)
        before, after = points[:, : variance.position], points[:, variance.position :]
        return np.concatenate([before, variances**variance.power, after], axis=1)


@inner
def _rotate(triangle: Array, ends: Array, equation: Array, weight: float, least: Any) -> float:
    """Rotate one equation in, or out if its weight is negative; return its squared residual."""
    size, sign, end = len(ends), np.sign(weight), 0
    for j in range(size + 1):
        equation[j] *= np.sqrt(abs(weight))
        if j < size and equation[j] != 0.0:
            end = j + 1
    for k in range(size):
        if equation[k] == 0.0:
            continue
        row = triangle[k]
        # Data only add to the prior's precision, whatever rounding a removal leaves.
        length = np.sqrt(max(row[k] ** 2 + sign * equation[k] ** 2, least[k] ** 2))
        cos, sin = row[k] / length, equation[k] / length
        ends[k] = end = max(end, ends[k])
        row[k] = length
        held, new = row[k + 1 : end], equation[k + 1 : end]
        for j in range(len(held)):
            held[j], new[j] = cos * held[j] + sign * sin * new[j], cos * new[j] - sin * held[j]
        last = row[size]
        row[size] = cos * last + sign * sin * equation[size]
        equation[size] = cos * equation[size] - sin * last
    return sign * equation[size] ** 2


@kernel
def _add_equations(triangle: Array, ends: Array, equations: Array, weight: float) -> float:
    squares, equation, least = 0.0, np.empty(len(ends) + 1), np.zeros(len(ends))
    for given in equations:
        copy(given, equation)
        squares += _rotate(triangle, ends, equation, weight, least)
    return squares


@kernel
def _add_rows(
    design: int, rows: Array, triangle: Array, ends: Array, least: Array
) -> tuple[float, float]:
    weight, squares, equation = 0.0, 0.0, np.empty(len(ends) + 1)
    for row in rows:
        evaluate(design, equation, row, 1, 0, 1, equation)
        weight += row[-1]
        squares += _rotate(triangle, ends, equation, row[-1], least)
    return weight, squares


@compiler(error_model="numpy", fastmath={"reassoc", "contract"})
def _solve(triangle: Array, ends: Array, points: Array) -> None:
    """Turn standard Normal draws into coefficients, in place, by back-substitution."""
    for point in points:
        for k in range(len(ends) - 1, -1, -1):
            total = point[k] + triangle[k, -1]
            row, later = triangle[k, k + 1 : ends[k]], point[k + 1 : ends[k]]
            for j in range(len(row)):
                total -= row[j] * later[j]
            point[k] = total / triangle[k, k]
