"""The posterior in coordinates where the scales are nearly independent of the effects.

Each effect is its Gaussian's mean plus a root of its covariance times *noise*. Holding the noise
while the scales move is non-centred for a level with few rows and centred for one with many, so
neither funnel remains (Papaspiliopoulos, Roberts and Sköld, 2007; Tan, 2021). The map is a
bijection however poor the sites are, so they affect only the mixing.
"""

from typing import NamedTuple

import numpy as np

from ppts.kernels.machine import Array
from ppts.samplers.multilevel import conditional, joint
from ppts.samplers.multilevel.levels import SITE_CURVATURE, SITE_SLOPE, likelihood_at
from ppts.samplers.multilevel.state import State


class Visit(NamedTuple):
    """The density at a *position*: the shared variables, then the smaller plates' noise.

    The shared coefficients have their noise in their place.
    """

    position: Array
    logp: float
    gradient: Array
    shared: Array
    offsets: list[Array]


class Transport:
    """The density of positions, with the largest plate's noise held where a state has it.

    The smallest plates and the shared coefficients come first, as one block. Each other plate is
    conditioned on the smaller ones, and takes the larger ones at their ``pilot`` effects.

    Attributes
    ----------
    start : Visit
        The state's own.
    """

    def __init__(self, state: State, pilot: State) -> None:
        self._state, self._block, groups = state, state.groups.block, state.groups
        self._anchors, self._joined = groups.anchors[: groups.table.size], groups.joined
        effects = [pilot.effects(at) for at in range(self._joined, len(state.offsets))]
        self._middle = sum(effects[:-1], -self._anchors)
        self._later = [sum(effects[at + 1 :], -self._anchors) for at in range(len(effects))]
        self._noise = [np.empty_like(offsets) for offsets in state.tracked[self._joined :]]
        self.start = self._visit(state.shared, np.empty((1, self._block.size)), state.tracked)

    def __call__(self, position: Array) -> Visit:
        """Return the density at a position; it is minus infinity where it cannot be computed."""
        count, at = len(self._state.shared), len(self._state.shared) + self._block.in_plates
        for noise in self._noise[:-1]:
            noise.ravel()[:] = position[at : (at := at + noise.size)]
        return self._visit(position[:count], position[None, self._block.places], None)

    @np.errstate(all="ignore")
    def _visit(self, head: Array, noise: Array, given: list[Array] | None) -> Visit:
        state, groups, block, joined = self._state, self._state.groups, self._block, self._joined
        predictor, rows, inverse = state.predictor, groups.every, given is not None
        linear, centres, scales = predictor.coefficients
        shared, offsets = head.copy(), np.empty_like(noise)
        shared[linear] = centres
        predictors, designs, _ = predictor.parts(shared, groups.table)
        likelihood = state.likelihood(shared)
        if predictor.reads_shared:
            sites = likelihood_at(likelihood, rows, self._anchors)[1:]
        else:
            sites = state.terms[SITE_SLOPE : SITE_CURVATURE + 1, : len(rows)].copy()

        if given is not None:
            offsets[0] = np.concatenate([*given[:joined], (head[linear] - centres) / scales], None)
        first = np.hstack([*designs[:joined], block.design]), designs[-1], offsets, noise
        gaps = predictors + self._middle
        logp, kept = joint.forward(block.layout, first, rows, sites, gaps, predictors, inverse)
        tape = []
        for at, (own, later) in enumerate(zip(self._noise, self._later, strict=True), joined):
            placed = np.empty_like(own) if given is None else given[at].copy()
            entry = (
                (groups.levels[at].slots, designs[at], placed, own),
                rows,
                sites,
                predictors + later,
            )
            term, *rest = conditional.forward(*entry, predictors, inverse)
            logp += term
            tape.append((*entry, *rest))
        logps, of_predictors, _ = likelihood_at(likelihood, rows, predictors)
        found, standard = shared.copy(), offsets[0, block.in_plates :]
        found[linear] += scales * standard
        log_prior, gradient = predictor.shared.prior(found)
        # The coefficients have their own prior, in place of the Gaussian that shaped the map.
        logp += logps.sum() + log_prior + standard @ standard / 2

        of_sites, of_block = np.zeros_like(sites), -offsets
        of_block[0, block.in_plates :] = scales * gradient[linear]
        back = [conditional.backward(*entry, of_predictors, of_sites) for entry in tape[::-1]]
        of_designs, of_noise = zip(*back[::-1], strict=True)
        gradients = of_block, of_predictors, of_sites, of_designs[-1]
        of_own = joint.backward(block.layout, first, kept, sites, gaps, *gradients)
        if len(linear) < len(shared):
            of_linear = (
                of_predictors,
                *(of_own[:, span].copy() for span in block.spans),
                *of_designs,
            )
            given_rows = predictors, self._anchors, *of_sites, *of_linear
            gradient += predictor.pull_back(shared, groups.table, *given_rows)
        gradient = np.concatenate([gradient, of_block[0, : block.in_plates], *of_noise[:-1]], None)
        position = np.concatenate([shared, noise[0, : block.in_plates], *self._noise[:-1]], None)
        gradient[linear], position[linear] = (
            of_block[0, block.in_plates :],
            noise[0, block.in_plates :],
        )
        if not np.isfinite(logp + gradient.sum()):
            logp, gradient = -np.inf, np.zeros_like(gradient)
        placed_all = [*block.split(offsets[0]), *(entry[0][2] for entry in tape)]
        return Visit(position, logp, gradient, found, placed_all)
