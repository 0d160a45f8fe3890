"""The exact posterior of a Gaussian linear model, as a triangular least-squares system.

Rotating each row into the triangle never squares the condition number, as a precision matrix
would, so near-collinear features and vague priors keep their digits.
"""

import numpy as np

from ppts.kernels.cache import compiler
from ppts.kernels.machine import Array, copy, evaluate, inner, kernel
from ppts.model import CompiledModel
from ppts.model.conjugate import Regression
from ppts.samplers.base import Belief
from ppts.samplers.wear import is_worn

# Multiplications between two chances for Ctrl-C.
_WORK = 200_000_000
# So long that no intercept costs a slope its digits.
_STEP = 2.0**200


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
        # The weight of the rows, and the squared residuals.
        self._sums = np.zeros(2)
        # Of each squared entry on the diagonal, then of the squared residuals.
        self._wear = np.zeros(size + 1)
        self._chunk = 1 + _WORK // size**2
        variance, floor = (
            (form.variance.position, 2.0 * form.variance.scale) if form.variance else (-1, 1.0)
        )
        self._held = (
            form.origin,
            variance,
            self._triangle,
            self._ends,
            self._sums,
            self._wear,
            floor,
        )

    def update(self, rows: Array) -> None:
        design, done, mean = self._form.design.address, 0, 0
        while done < len(rows):
            some = rows if len(rows) == 1 else rows[done : done + self._chunk]
            count, worn = _add_rows(design, mean, some, *self._held)
            if worn:
                self.interrupted = True
            if count < len(some):  # Few models need it, so it is compiled no sooner.
                mean = self._form.mean.address
            done += count

    def discount(self, factor: float) -> None:
        self._triangle *= np.sqrt(factor)
        self._sums *= factor
        self._wear *= factor
        self._sums[1] += _add_equations(self._triangle, self._ends, self._form.prior, 1 - factor)

    def draw(self) -> Array:
        if self._form.variance:
            return self.draws(1)[0]
        point = self.rng.standard_normal(len(self._ends))
        _solve(self._triangle, self._ends, point)
        return point

    def draws(self, count: int) -> Array:
        points, variance = self.rng.standard_normal((count, len(self._ends))), self._form.variance
        if variance is None:
            _solve(self._triangle, self._ends, points)
            return points
        weight, squares = self._sums.tolist()
        scale = variance.scale + max(squares, 0) / 2
        variances = scale / self.rng.standard_gamma(variance.shape + weight / 2, (count, 1))
        points *= np.sqrt(variances)
        _solve(self._triangle, self._ends, points)
        before, after = points[:, : variance.position], points[:, variance.position :]
        return np.concatenate([before, variances**variance.power, after], axis=1)


@inner
def _rotate(triangle: Array, ends: Array, equation: Array, weight: float, wear: Array) -> float:
    """Rotate one equation in, or out if its weight is negative; return its squared residual."""
    size, sign, end = len(ends), np.sign(weight), 0
    # How much the rotations so far have magnified rounding errors, squared.
    growth = 1.0
    for j in range(size + 1):
        equation[j] *= np.sqrt(abs(weight))
        if j < size and equation[j] != 0.0:
            end = j + 1
    for k in range(size):
        if equation[k] == 0.0:
            continue
        row = triangle[k]
        length = np.sqrt(row[k] ** 2 + sign * equation[k] ** 2)
        if not length < np.inf:  # The squares overflowed, which the length need not.
            unit = max(row[k], abs(equation[k]))
            length = unit * np.sqrt((row[k] / unit) ** 2 + sign * (equation[k] / unit) ** 2)
        cos, sin = row[k] / length, equation[k] / length
        if sign < 0:
            wear[k] += growth * row[k] ** 2
            growth *= cos**2
        ends[k] = end = max(end, ends[k])
        row[k] = length
        # Unsigned positions cannot wrap around, which lets the loop be vectorised.
        for j in range(np.uintp(k + 1), np.uintp(end)):
            held, new = row[j], equation[j]
            row[j], equation[j] = cos * held + sign * sin * new, cos * new - sin * held
        last = row[size]
        row[size] = cos * last + sign * sin * equation[size]
        equation[size] = cos * equation[size] - sin * last
    return sign * equation[size] ** 2


@kernel
def _add_equations(triangle: Array, ends: Array, equations: Array, weight: float) -> float:
    squares, equation, wear = 0.0, np.empty(len(ends) + 1), np.zeros(len(ends) + 1)
    for given in equations:
        copy(given, equation)
        squares += _rotate(triangle, ends, equation, weight, wear)
    return squares


@kernel
def _add_rows(
    design: int,
    mean: int,
    rows: Array,
    origin: Array,
    variance: int,
    triangle: Array,
    ends: Array,
    sums: Array,
    wear: Array,
    floor: float,
) -> tuple[int, bool]:
    """Return how many rows were added, and whether a sum is worn.

    If ``mean`` is 0, stop before the first row that needs it.
    """
    size, worn = len(ends), False
    equation = np.empty(size + 1)
    for count, row in enumerate(rows):
        evaluate(design, equation, row, 1, 0, 1, equation)
        for j in range(size):
            if not np.isfinite(equation[j]):
                if not mean:
                    return count, worn
                equation[j] = _slope(mean, origin, j + (0 <= variance <= j), row)
        before = sums[1]
        sums[0] += row[-1]
        sums[1] += _rotate(triangle, ends, equation, row[-1], wear)
        if row[-1] < 0:
            wear[size] += before
            worn |= is_worn(wear[size], floor + sums[1])
            for k in range(size):
                worn |= is_worn(wear[k], triangle[k, k] ** 2)
    return len(rows), worn


@inner
def _slope(mean: int, origin: Array, position: int, row: Array) -> float:
    """Read a slope from two values of the mean, which is proven affine.

    A gradient multiplies the branch that a switch passes over by zero, and so is NaN where that
    branch is not finite. A value only selects.
    """
    point, values = origin.copy(), np.empty(2)
    evaluate(mean, point, row, 1, 0, 1, values[:1])
    point[position] = _STEP
    evaluate(mean, point, row, 1, 0, 1, values[1:])
    return (values[1] - values[0]) / _STEP


@compiler(error_model="numpy", fastmath={"reassoc", "contract"})
def _solve(triangle: Array, ends: Array, points: Array) -> None:
    """Turn standard Normal draws into coefficients, in place, by back-substitution."""
    for point in points.reshape(-1, len(ends)):
        for k in range(len(ends) - 1, -1, -1):
            total = point[k] + triangle[k, -1]
            for j in range(np.uintp(k + 2), np.uintp(ends[k])):
                total -= triangle[k, j] * point[j]
            # The entry just found comes last, so that the sum need not wait for it.
            if k + 1 < ends[k]:
                total -= triangle[k, k + 1] * point[k + 1]
            point[k] = total * (1 / triangle[k, k])
