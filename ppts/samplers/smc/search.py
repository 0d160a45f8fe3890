"""Decides when to look again for modes and heavy tails, and gives the particles what is found.

A search costs some hundreds of passes over the rows. It comes when they have grown by a fixed
factor, or their misfit has, so the cost of a round stays flat.
"""

import numpy as np

from ppts.kernels.machine import Array, stream_of
from ppts.samplers.smc import tuning
from ppts.samplers.smc.exchange import PriorExchange
from ppts.samplers.smc.landmarks import Landmarks
from ppts.samplers.smc.metropolis import differential_evolution
from ppts.samplers.smc.population import Population
from ppts.samplers.smc.posterior import Posterior
from ppts.samplers.smc.survey import Survey


class ModeSearch:
    """Watches the rows that a population takes in."""

    def __init__(self, posterior: Posterior, population: Population, landmarks: Landmarks) -> None:
        self._posterior, self._population, self._landmarks = posterior, population, landmarks
        self._survey, table = Survey(posterior), posterior.table
        # An optimiser cannot climb between walls, nor along discrete coordinates.
        self._climbs = not len(posterior.walls[1]) and posterior.density.continuous > 0
        self._weight = float(table.weights.sum())
        self._unsurveyed = self._unclimbed = self._misfit = self._new_misfit = 0.0
        self._usual = -np.inf
        self._unjudged: list[Array] = []
        self._odd_rows = np.empty((0, table.width))
        self._surprised, self._prior_has_sites = False, False
        if groups := posterior.prior_groups():
            population.kernel.exchange = PriorExchange(posterior, groups)
        self._search(climb=table.size > 0, first=True)
        self._prior_has_sites = bool(population.kernel.sites)

    def note_added(self, rows: Array, stages: int = 0) -> None:
        """Count rows that came in so many steps of tempering."""
        weight = rows.item(-1) if len(rows) == 1 else float(rows[:, -1].sum())
        self._surprised |= stages > tuning.SURPRISING_STAGES
        self._weight += weight
        self._unsurveyed += weight
        self._unclimbed += weight
        if not self._survey.log_concave:
            self._unjudged.append(rows)

    def note_removed(self, rows: Array, stages: int) -> None:
        """Count rows that left in so many steps of tempering."""
        weight = float(rows[:, -1].sum())
        self._surprised |= stages > tuning.SURPRISING_STAGES
        self.discount(1 - weight / max(self._weight, weight))

    def discount(self, factor: float) -> None:
        """Lower the weight of all earlier rows."""
        self._weight *= factor
        self._misfit *= factor

    def explore(self) -> None:
        """Search if that is due, and renew the particles if a mode has risen."""
        if len(self._unjudged) > min(self._weight // tuning.ROWS_PER_UNJUDGED, tuning.MAX_UNJUDGED):
            self._judge()
        climb = self._surprised or self._is_due(self._unclimbed, tuning.CLIMB_TURNOVER)
        kernel = self._population.kernel
        sticky = kernel.adaptation.autocorrelation > tuning.STICKY_AUTOCORRELATION
        hard = self._prior_has_sites or kernel.sites or sticky
        if climb or (hard and self._is_due(self._unsurveyed, tuning.SURVEY_TURNOVER)):
            self._search(climb)
        elif self._landmarks.have_risen():
            if len((modes := self._landmarks.modes).states):
                modes.climb(kernel.halves[0].preconditioner)
            self._redistribute()

    def _is_due(self, new: float, turnover: float) -> bool:
        return new >= max(tuning.FEWEST_NEW_ROWS, turnover * (self._weight - new))

    def _judge(self) -> None:
        """Measure how badly the latest rows fit, under one of the states."""
        rows, self._unjudged = np.concatenate(self._unjudged), []
        state = self._population.states[self._population.weights.log.argmax()]
        logps = self._posterior.row_log_likelihoods(state.position, rows)
        average = float(state.log_likelihood) / max(self._weight, 1e-300)
        # The average sinks as a change goes on, and would hide its later rows.
        self._usual = max(self._usual, average) if self._weight > tuning.USUAL_ROWS else average
        misfits = np.fmax(self._usual - logps - tuning.MISFIT_SLACK, 0)
        if misfits.any():
            self._odd_rows = np.vstack([self._odd_rows, rows[misfits > 0]])[-tuning.ODD_ROWS :]
            self._new_misfit += misfits @ rows[:, -1]
            allowed = max(tuning.LEAST_MISFIT, tuning.MISFIT_GROWTH * self._misfit)
            self._surprised |= self._new_misfit > allowed

    def _search(self, climb: bool, first: bool = False) -> None:
        posterior, population, modes = self._posterior, self._population, self._landmarks.modes
        kernel, rng, log_weights = population.kernel, population.rng, population.weights.log
        states = population.states[log_weights > log_weights.max() - tuning.HEAVY_STATES]
        plain = self._survey.log_concave and not (kernel.sites or self._surprised)
        plain &= self._weight > tuning.PLAIN_ROWS and not first
        survey = not plain or self._is_due(self._unsurveyed, tuning.PLAIN_TURNOVER)
        if climb:
            if self._climbs and posterior.table.size:
                odd = posterior.tabulate(self._odd_rows)
                misfits = posterior.density.given(odd) if odd.size else None
                modes.search(misfits, states, kernel.halves[0].preconditioner, rng)
            self._misfit, self._new_misfit = self._misfit + self._new_misfit, 0.0
            self._unclimbed, self._surprised = 0.0, False
        known = {(site.switch, *site.block) for site in kernel.sites}
        if survey:
            kernel.sites = self._survey.sites(states, modes.states.position, rng)
            self._unsurveyed = 0.0
        kernel.modes = modes.states.position.copy()
        new = any((site.switch, *site.block) not in known for site in kernel.sites)
        if new or (climb and len(modes.states)) or self._landmarks.have_risen():
            self._redistribute()

    def _redistribute(self) -> None:
        """Move the states until each known mode has its share of them."""
        population = self._population
        population.kernel.modes = modes = self._landmarks.modes.states.position.copy()
        for _ in range(tuning.REDISTRIBUTIONS):
            population.resample_move()
            for _ in range(tuning.MODE_JUMPS if len(modes) else 0):
                stream = stream_of(population.rng)
                differential_evolution(population.density, modes, population.states, stream)
