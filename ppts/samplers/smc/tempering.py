"""Takes a population from one posterior to the next, as rows come, go and fade.

A change that would leave too few particles in effect is made in steps, each as long as the
effective size allows: adaptive tempering.
"""

import numpy as np

from ppts.kernels.machine import Array, evaluate_each, kernel
from ppts.kernels.table import Table
from ppts.kernels.weights import effective_size, tilt
from ppts.samplers.smc import tuning
from ppts.samplers.smc.landmarks import Landmarks
from ppts.samplers.smc.population import Population
from ppts.samplers.smc.posterior import Posterior
from ppts.samplers.smc.state import add_likelihood


class Tempering:
    """Changes a posterior's table, and keeps a population and the landmarks of its modes in step.

    Each change returns whether the particles could follow it.

    Attributes
    ----------
    stages : int
        Steps that the last `add` or `remove` took.
    """

    def __init__(self, posterior: Posterior, population: Population, landmarks: Landmarks) -> None:
        self._posterior, self._population, self._landmarks = posterior, population, landmarks
        self.stages = 0

    def add_at_once(self, rows: Array) -> bool:
        """Add a single row by reweighting alone, or else change nothing."""
        population, row = self._population, rows[0]
        states, weights = population.states, population.weights
        address = self._posterior.likelihood_address
        least = tuning.RESAMPLE_BELOW * population.count
        effective = _reweight(
            address, row, states.data, states.continuous, weights.log, weights.cumulative, least
        )
        if not effective >= least:
            return False
        weights.effective, population.ladder_is_fresh = effective, False
        if population.kernel.sites or len(self._landmarks.modes.states):
            self._landmarks.add(address, row, 1, 1.0)
        self._posterior.table.merge(rows)
        return True

    def add(self, rows: Array) -> bool:
        """Add distinct rows by degrees. The table has them in full, whatever is returned."""
        finished, exact = self._temper(self._posterior.tabulate(rows), removal=False)
        self._posterior.table.merge(rows)
        if finished:
            self._finish(exact, regaining=False)
        return finished

    def remove(self, rows: Array) -> bool:
        """Take distinct rows out by degrees. They leave the table, whatever is returned."""
        posterior, leaving = self._posterior, self._posterior.tabulate(rows)
        finished, exact = self._temper(leaving, removal=True)
        posterior.table.remove(rows)
        if not finished:
            return False
        # No weight shows the values that a row ruled out. Moves regain them if they are near, but
        # not if there is room among them for a draw from the prior.
        tried = self._population.starts.tried
        barred = tried[~np.isfinite(posterior.likelihood(tried, leaving)[:, 0])]
        if np.isfinite(posterior.density.at(barred).log_density).any():
            return False
        self._finish(exact and not len(barred), regaining=len(barred) > 0)
        return True

    def discount(self, factor: float) -> bool:
        """Lower the weight of every row by degrees. The table has the new weights either way."""
        population, weights = self._population, self._posterior.table.weights
        for _ in range(tuning.MAX_REMOVAL_STAGES):
            if factor >= 1:
                break
            spread = max(population.states.log_likelihood.std(), 1e-300)
            step = max(factor, 1 - tuning.REMOVAL_SPREAD / spread, tuning.DEEPEST_DISCOUNT)
            factor /= step
            weights *= step
            population.reweight((step - 1) * population.states.likelihood)
            self._landmarks.discount(step)
            worn = population.weights.effective < tuning.RESAMPLE_BELOW * population.count
            if factor < 1 or worn:
                population.resample_move(interim=factor < 1)
        weights *= min(factor, 1)
        return factor >= 1

    def _temper(self, rows: Table, removal: bool) -> tuple[bool, bool]:
        """Multiply or divide the density by a growing power of the rows' likelihood.

        Returns whether the power reached one, and whether the states' running sums kept their
        digits. On the way the table holds the rows at that power, and afterwards it is as before.
        """
        posterior, population, table = self._posterior, self._population, self._posterior.table
        sign, limit = (-1.0, tuning.MAX_REMOVAL_STAGES) if removal else (1.0, tuning.MAX_STAGES)
        held = table.size
        table.append(rows.rows())
        reached, finished, exact, self.stages = 0.0, False, True, 0
        while not finished and self.stages < limit:
            change = sign * posterior.likelihood(population.states.position, rows)
            allowed = np.isfinite(change[:, 0]) & (population.weights.log > -np.inf)
            too_few = allowed.sum() < tuning.FEWEST_SURVIVORS * population.count
            if too_few or population.states.lack_digits():
                break
            change[~allowed], population.weights.log[~allowed] = 0, -np.inf
            step = self._longest_step(change[:, 0], 1 - reached, removal)
            finished, reached, self.stages = step == 1 - reached, reached + step, self.stages + 1
            exact &= bool(np.abs(step * change).max() < tuning.HUGE_TERM)
            population.reweight(step * np.nan_to_num(change, posinf=0, neginf=0))
            self._landmarks.add(posterior.likelihood_address, rows.data, rows.size, sign * step)
            table.weights[held:] = sign * reached * rows.weights
            # A row that drags the posterior ever further would outlast the stages anyway.
            ahead = -np.log(reached) / np.log1p(step / reached) if reached else 0
            if self.stages > tuning.PATIENT_STAGES and self.stages + ahead > tuning.MAX_STAGES:
                break
            if not finished:
                if not exact:
                    self._recompute()
                population.resample_move(interim=True)
        table.size = held
        return finished, exact

    def _longest_step(self, change: Array, limit: float, removal: bool) -> float:
        """Find how much of a change in log weights leaves enough states in effect."""
        if removal:
            limit = min(limit, tuning.REMOVAL_SPREAD / max(change.std(), 1e-300))
        log_weights = self._population.weights.log
        floor = min(
            tuning.STAGE_SHARE * len(change), tuning.STAGE_KEEPS * _effective_size(log_weights)
        )
        steps = limit * tuning.STEP_RATIO ** np.arange(tuning.STEPS_TRIED)
        while steps[-1] > 0:
            enough = _effective_size(log_weights + steps[:, None] * change) >= floor
            if enough.any():
                return float(steps[enough.argmax()])
            steps *= tuning.STEP_RATIO_BETWEEN_TRIES
        return limit

    def _finish(self, exact: bool, regaining: bool) -> None:
        """Renew the states after a tempering, if need be."""
        population = self._population
        if not exact:
            self._recompute()
        if self.stages > 1:
            population.fit_ladder()
        # Few states survive in a funnel's neck, so their weights say little of its mass.
        if regaining or (population.kernel.interweaving.ladder and population.ladder_is_fresh):
            for _ in range(tuning.DOUBTFUL_RENEWALS):
                population.resample_move()
        elif population.weights.effective < tuning.RESAMPLE_AFTER_TEMPERING * population.count:
            population.resample_move()

    def _recompute(self) -> None:
        for states in (self._population.states, *self._landmarks.stacks()):
            self._posterior.density.refresh(states)


def _effective_size(log_weights: Array) -> Array:
    return effective_size(np.exp(log_weights - log_weights.max(axis=-1, keepdims=True)))


@kernel
def _reweight(
    likelihood: int,
    row: Array,
    states: Array,
    continuous: int,
    log_weights: Array,
    cumulative: Array,
    least: float,
) -> float:
    """Return the effective size that a row would leave, and apply it if that is enough."""
    change, heights = np.empty((len(states), continuous + 1)), np.empty(len(states))
    finite = True
    evaluate_each(likelihood, states, row, 1, 0, 1, change)
    for i in range(len(states)):
        heights[i] = change[i, 0]
        for j in range(continuous + 1):
            finite &= abs(change[i, j]) < np.inf
    effective = tilt(log_weights, cumulative, heights, least) if finite else 0.0
    if effective >= least:
        for i in range(len(states)):
            add_likelihood(states[i], change[i], 1.0)
    return effective
