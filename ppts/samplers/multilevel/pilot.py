"""A Laplace approximation that steers the chain, and says when rows have left it behind.

It depends on the rows alone. A proposal or a schedule that depended on the chain's own state would
bias the draws.
"""

import numpy as np
from scipy.optimize import minimize

from ppts.kernels.machine import Array
from ppts.model.predictor import Predictor
from ppts.samplers.multilevel.groups import Groups
from ppts.samplers.multilevel.levels import PREDICTOR, newton
from ppts.samplers.multilevel.probes import Probes
from ppts.samplers.multilevel.state import State
from ppts.samplers.multilevel.transport import Transport, Visit

_MAX_TURNS = 40
# A turn that gains less log density than this has moved by about one deviation at most.
_SETTLED = 1.0


class Pilot:
    """The mode of the shared variables with the levels summed out, and the levels' modes there.

    Attributes
    ----------
    state : State
    factor : array
        A root of the covariance of positions, as `ppts.samplers.multilevel.transport` has them.
    position : array
        The mode's.
    probes : Probes
    """

    state: State
    probes: Probes

    def __init__(self, predictor: Predictor, groups: Groups, earlier: "Pilot | None") -> None:
        start = earlier.state.shared if earlier else predictor.shared.start
        self.state = State(predictor, groups, start)
        size = len(start) + sum(offsets.size for offsets in self.state.offsets[:-1])
        self.factor: Array = earlier.factor if earlier else np.eye(size)
        self.position = np.zeros(size)
        # The block's noise is standard, unless a plate outside it takes up its effects.
        alone = groups.joined == len(groups.levels) - 1
        self._fitted = np.setdiff1d(np.arange(size), groups.block.places if alone else [])

    def climb(self, at: int, rows: Array, first: int, count: int) -> None:
        """Take some levels of a plate to their modes, and anchor their rows there."""
        state = self.state
        newton(state.likelihood(), state.plate(at), rows, first, count, state.terms)
        state.groups.anchors[rows] = state.terms[PREDICTOR, rows]

    def fit(self, rng: np.random.Generator) -> bool:
        """Find the modes and the covariance again; False if the search did not settle."""
        state, groups, settled = self.state, self.state.groups, not len(self.factor)
        for _ in range(_MAX_TURNS):
            for at, levels in enumerate(groups.levels):
                self.climb(at, groups.every, 0, levels.count)
            state.move_to(state.shared, state.tracked)
            if settled:
                break
            transport = Transport(state, state)
            top, converged = self._maximise(transport)
            settled = top.logp - transport.start.logp < _SETTLED
            if settled or not converged:
                settled &= self._fit_factor(transport, top)
            state.move_to(top.shared, top.offsets)
            self.position = top.position
        self.probes = Probes(state, self.factor, rng)
        return settled and state.is_possible

    def _maximise(self, transport: Transport) -> tuple[Visit, bool]:
        start = best = transport.start

        def depth(step: Array) -> tuple[float, Array]:
            nonlocal best
            visit = transport(start.position + self.factor @ step) if step.any() else start
            best = visit if visit.logp > best.logp else best
            return min(start.logp - visit.logp, 1e300), -(visit.gradient @ self.factor)

        if start.logp == -np.inf:
            return start, False
        options = {"maxiter": 15, "gtol": 0.2, "ftol": 0}
        result = minimize(depth, 0 * start.position, jac=True, method="L-BFGS-B", options=options)
        return best, result.success

    def _fit_factor(self, transport: Transport, top: Visit) -> bool:
        """Correct the factor by secants of the gradient; False if it was far off."""
        if not len(fitted := self._fitted):
            return True
        # Half a deviation sees past a kink or a flat spot in the prior.
        columns = self.factor[:, fitted]
        visits = [transport(top.position + column / 2) for column in columns.T]
        self.factor = self.factor.copy()
        if any(lost := [visit.logp == -np.inf for visit in visits]):
            self.factor[:, fitted] *= np.where(lost, 0.1, 1.0)
            return False
        secants = 2 * np.array([top.gradient - visit.gradient for visit in visits]) @ columns
        values, vectors = np.linalg.eigh((secants + secants.T) / 2)
        values = np.abs(values).clip(1e-2, 1e8)
        # The symmetric root keeps each column nearest to what it was.
        self.factor[:, fitted] = columns @ (vectors / np.sqrt(values)) @ vectors.T
        return bool(values.min() > 0.1 and values.max() < 10)
