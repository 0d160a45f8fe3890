"""A Laplace approximation that steers the chain, and says when rows have left it behind.

It depends on the rows alone. A proposal or a schedule that depended on the chain's own state would
bias the draws.
"""

import numpy as np
from scipy.optimize import minimize

from ppts.kernels.machine import Array
from ppts.model.predictor import Predictor
from ppts.samplers.multilevel.factor import Factor
from ppts.samplers.multilevel.groups import Groups
from ppts.samplers.multilevel.levels import PREDICTOR, newton
from ppts.samplers.multilevel.probes import Probes
from ppts.samplers.multilevel.state import State
from ppts.samplers.multilevel.transport import Transport, Visit

_MAX_TURNS = 40
# Each dense column costs a gradient in every fit.
_MAX_DENSE = 300
# A turn that gains less log density than this has moved by about one deviation at most.
_SETTLED = 1.0


class Pilot:
    """The mode of the shared variables with the levels summed out, and the levels' modes there.

    Attributes
    ----------
    state : State
    size : int
        Of a position.
    factor : Factor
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
        sizes = [offsets.size for offsets in self.state.offsets[:-1]]
        self.size, outer = len(start) + sum(sizes), len(start) + sum(sizes[: groups.joined])
        self.position = np.zeros(self.size)
        # The block's noise is standard, unless a plate outside it takes up its effects.
        dense = np.setdiff1d(np.arange(outer), groups.block.places if outer == self.size else [])
        self._middle = np.arange(outer, self.size)
        if len(self._middle) <= _MAX_DENSE:
            dense, self._middle = np.r_[dense, self._middle], self._middle[:0]
        self.factor: Factor = earlier.factor if earlier else Factor.identity(self.size, dense)

    def climb(self, at: int, rows: Array, first: int, count: int) -> None:
        """Take some levels of a plate to their modes, and anchor their rows there."""
        state = self.state
        newton(state.likelihood(), state.plates[at], rows, first, count, state.terms)
        state.groups.anchors[rows] = state.terms[PREDICTOR, rows]

    def fit(self, rng: np.random.Generator) -> bool:
        """Find the modes and the covariance again; False if the search did not settle."""
        state, groups, settled = self.state, self.state.groups, not self.size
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
                settled &= self._fit_factor(transport, top, rng)
            state.move_to(top.shared, top.offsets)
            self.position = top.position
        self.probes = Probes(state, self.factor, rng)
        return settled and state.is_possible

    def _maximise(self, transport: Transport) -> tuple[Visit, bool]:
        start = best = transport.start

        def depth(step: Array) -> tuple[float, Array]:
            nonlocal best
            visit = transport(start.position + self.factor.times(step)) if step.any() else start
            best = visit if visit.logp > best.logp else best
            return min(start.logp - visit.logp, 1e300), -self.factor.whiten(visit.gradient)

        if start.logp == -np.inf:
            return start, False
        options = {"maxiter": 15, "gtol": 0.2, "ftol": 0}
        result = minimize(depth, 0 * start.position, jac=True, method="L-BFGS-B", options=options)
        return best, result.success

    def _fit_factor(self, transport: Transport, top: Visit, rng: np.random.Generator) -> bool:
        """Correct the factor by secants of the gradient; False if it was far off."""

        def secant(step: Array) -> Array:
            # Half a deviation sees past a kink or a flat spot in the prior.
            visit = transport(top.position + step / 2)
            return (top.gradient - visit.gradient) * (2 if visit.logp > -np.inf else np.nan)

        def curvature(steps: Array) -> Array:
            return np.transpose([secant(step) for step in steps.T])

        before, near = self.factor.diagonal[self._middle], True
        if len(self._middle):
            self.factor = self.factor.rescaled(curvature, self._middle, rng)
        if len(self.factor.dense):
            self.factor, near = self.factor.refitted(curvature)
        return near and bool((self.factor.diagonal[self._middle] < 5 * before).all())
