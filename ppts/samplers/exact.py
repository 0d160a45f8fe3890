"""Closed-form posteriors: conjugate arms, and finitely many states."""

from dataclasses import dataclass

import numpy as np

from ppts.kernels.machine import Array, evaluate, kernel
from ppts.kernels.table import merge_rows
from ppts.kernels.weights import locate
from ppts.model import CompiledModel
from ppts.model.conjugate import Arms, FiniteStates, Regression
from ppts.samplers.base import Belief, Sampler
from ppts.samplers.regression import RegressionBelief
from ppts.samplers.wear import is_worn

# Log likelihoods, by state and row, to hold at once.
_CELLS = 2**22
# A Gamma draw of a smaller shape may be zero.
_UNDERFLOWING = 0.2


@dataclass(frozen=True)
class Exact(Sampler):
    """Independent draws from a closed form that the model's graph proves."""

    name = "exact"
    closed_form = True

    def describe(self, model: CompiledModel) -> str:
        if model.closed_form is None:
            raise ValueError(
                "sampler='exact' needs a Gaussian linear model (known or conjugate inverse-gamma "
                "variance), Beta-Bernoulli or Binomial arms, Gamma-Poisson arms, or finitely many "
                "states, with no Potential. This model is none of them: use sampler='mcmc'."
            )
        return str(model.closed_form)

    def start(self, model: CompiledModel, rng: np.random.Generator) -> Belief:
        form = model.closed_form
        if isinstance(form, Regression):
            return RegressionBelief(model, rng, form)
        if isinstance(form, Arms):
            return ArmsBelief(model, rng, form)
        assert form is not None
        return StatesBelief(model, rng, form)


class ArmsBelief(Belief):
    """Two additive statistics for each independent parameter."""

    def __init__(self, model: CompiledModel, rng: np.random.Generator, form: Arms) -> None:
        super().__init__(model, rng)
        self._form = form
        self._statistics = form.prior.copy()
        # NumPy's Beta checks two arrays, which costs more than a few draws do.
        self._by_gammas = form.family == "beta" and form.prior.min() > _UNDERFLOWING
        self._wear, self._normal = np.zeros(form.prior.shape), form.family == "normal"

    def update(self, rows: Array) -> None:
        design = self._form.design.address
        if _add_rows(design, rows, self._statistics, self._wear, self._normal):
            self.interrupted = True

    def discount(self, factor: float) -> None:
        self._statistics = self._form.prior + factor * (self._statistics - self._form.prior)
        self._wear *= factor

    def draws(self, count: int) -> Array:
        return self._sample((count, self._statistics.shape[1]))

    def draw(self) -> Array:
        if self._by_gammas:
            gammas = self.rng.standard_gamma(self._statistics)
            return gammas[0] / (gammas[0] + gammas[1])
        return self._sample(None)

    def _sample(self, size: tuple[int, int] | None) -> Array:
        first, second = self._statistics[0], self._statistics[1]
        if self._form.family == "beta":
            return self.rng.beta(first, second, size)
        if self._form.family == "gamma":
            return self.rng.standard_gamma(first, size) / second
        root = np.sqrt(second)  # Only dividing by it gives a number even where it has overflowed.
        return (first / root + self.rng.standard_normal(size or len(first))) / root


@kernel
def _add_rows(design: int, rows: Array, statistics: Array, wear: Array, normal: bool) -> bool:
    """Add each row to its parameter's statistics, and return whether any is worn."""
    out, worn, first, second = np.empty(3), False, statistics[0], statistics[1]
    for row in rows:
        evaluate(design, out, row, 1, 0, 1, out)
        if not 0 <= out[0] < len(first):
            raise ValueError("A row informs none of the model's parameters.")
        arm, weight = int(out[0]), row[-1]
        if weight < 0:
            wear[0, arm] += abs(first[arm])
            wear[1, arm] += second[arm]
        first[arm] += weight * out[1]
        second[arm] += weight * out[2]
        if weight < 0:
            # A Normal's mean may be zero, so its error is measured against its spread too.
            size = abs(first[arm]) + np.sqrt(second[arm]) if normal else first[arm]
            worn |= is_worn(wear[0, arm], size) | is_worn(wear[1, arm], second[arm])
    return worn


class StatesBelief(Belief):
    """The posterior weight of every state.

    The rows that rule a state out are counted apart from its log likelihood, so that it comes back
    when they leave.
    """

    def __init__(self, model: CompiledModel, rng: np.random.Generator, form: FiniteStates) -> None:
        super().__init__(model, rng)
        self._points = form.points
        self._log_prior = np.fmax(model.log_prior(self._points, 1)[:, 0], -np.inf)
        # For each state: its log likelihood, the weight of the rows against it, and the wear.
        self._sums = np.zeros((3, len(self._points)))
        self._discounted = False

    def update(self, rows: Array) -> None:
        self.interrupted |= self._add(rows, self._sums)

    def discount(self, factor: float) -> None:
        self._sums *= factor
        self._discounted = True

    def draws(self, count: int) -> Array:
        log_weights = self._log_weights(self._sums)
        best = log_weights.max()
        if best == -np.inf:
            raise ValueError("No state of the model could have given the rows so far.")
        return self._points[locate(np.exp(log_weights - best).cumsum(), self.rng.random(count))]

    def _log_weights(self, sums: Array) -> Array:
        return np.where(sums[1] > 0, -np.inf, self._log_prior + sums[0])

    def _add(self, rows: Array, sums: Array) -> bool:
        rows = rows if len(rows) == 1 else merge_rows(rows)
        chunk, worn = 1 + _CELLS // len(self._points), False
        for start in range(0, len(rows), chunk):
            some = rows[start : start + chunk]
            table = some[0] if len(some) == 1 else self.model.rows.table(some)
            logps = self.model.row_log_likelihood(self._points, len(some), table)
            worn |= _weigh_states(logps, some, self._log_prior, sums, self._discounted)
        return worn


@kernel
def _weigh_states(logps: Array, rows: Array, prior: Array, sums: Array, discounted: bool) -> bool:
    """Add log likelihoods, by state and row, to the sums, and return whether any is worn."""
    totals, against, wear = sums[0], sums[1], sums[2]
    worn = False
    for row in range(len(rows)):
        # Only differences count, and what an outlier costs every state would swamp them.
        weight, best = rows[row, -1], -np.inf
        for state in range(len(totals)):
            if logps[state, row] > best and prior[state] > -np.inf:
                best = logps[state, row]
        for state in range(len(totals)):
            logp = logps[state, row]
            gap = 0.0 if logp == best > -np.inf else logp - best
            if not abs(gap) < np.inf:
                against[state] += weight
                # Whole weights cancel exactly; discounted ones do not.
                worn |= discounted and weight < 0
            elif weight < 0:
                wear[state] += abs(totals[state])
                totals[state] += weight * gap
                worn |= is_worn(wear[state], 1 + abs(totals[state]))
            else:
                totals[state] += weight * gap
    return worn
