"""The posterior in coordinates where the scales are nearly independent of the effects.

Each effect is its Gaussian's mean plus a root of its covariance times *noise*. Holding the noise
while the scales move is non-centred for a level with few rows and centred for one with many, so
neither funnel remains (Papaspiliopoulos, Roberts and Sköld, 2007; Tan, 2021). The map is a
bijection however poor the sites are, so they affect only the mixing.
"""

from typing import Any, NamedTuple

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


class _Stage(NamedTuple):
    """Some effects: what maps them, and how far the later ones take each row from its anchor."""

    mapping: Any
    layout: Any
    later: Array
    noise: Array


class Transport:
    """The density of positions, with the largest plate's noise held where a state has it.

    The smallest plates and the shared coefficients come first, as one block, and then each other
    plate given those before it. The largest plate is summed out where that is cheap. Otherwise the
    later plates are taken at their ``pilot`` effects.

    Attributes
    ----------
    start : Visit
        The state's own.
    """

    def __init__(self, state: State, pilot: State) -> None:
        self._state, groups = state, state.groups
        self._block, self._anchors = groups.block, groups.anchors[: groups.table.size]
        others, self._stages = range(groups.joined, len(groups.levels)), []
        shapes = [(1, self._block.size), *(state.tracked[at].shape for at in others)]
        for layout, at, shape in zip(
            self._block.layouts, [others[0] - 1, *others], shapes, strict=True
        ):
            later = range(at + 1, others.stop - bool(layout))
            mapping, layout = (joint, layout) if layout else (conditional, groups.levels[at].slots)
            gaps = sum(map(pilot.effects, later), -self._anchors)
            self._stages.append(_Stage(mapping, layout, gaps, np.empty(shape)))
        linear, centres, scales = state.predictor.coefficients
        first = *state.tracked[: groups.joined], (state.shared[linear] - centres) / scales
        offsets = [np.concatenate(first, None)[None], *(state.tracked[at].copy() for at in others)]
        self.start = self._visit(state.shared, offsets, True)

    def __call__(self, position: Array) -> Visit:
        """Return the density at a position; it is minus infinity where it cannot be computed."""
        count, at = len(self._state.shared), len(self._state.shared) + self._block.in_plates
        self._stages[0].noise[0] = position[self._block.places]
        for stage in self._stages[1:-1]:
            stage.noise.ravel()[:] = position[at : (at := at + stage.noise.size)]
        return self._visit(position[:count], [np.empty_like(s.noise) for s in self._stages], False)

    @np.errstate(all="ignore")
    def _visit(self, head: Array, offsets: list[Array], inverse: bool) -> Visit:
        state, groups, block = self._state, self._state.groups, self._block
        predictor, rows, shared = state.predictor, groups.every, head.copy()
        linear, centres, scales = predictor.coefficients
        shared[linear] = centres
        predictors, designs, _ = predictor.parts(shared, groups.table)
        likelihood = state.likelihood(shared)
        if predictor.reads_shared:
            sites = likelihood_at(likelihood, rows, self._anchors)[1:]
        else:
            sites = state.terms[SITE_SLOPE : SITE_CURVATURE + 1, : len(rows)].copy()
        designs[: groups.joined] = [np.concatenate([*designs[: groups.joined], block.design], 1)]

        logp, tape = 0.0, []
        for stage, design, own in zip(self._stages, designs, offsets, strict=True):
            parts, gaps = (design, designs[-1], own, stage.noise), predictors + stage.later
            term, kept = stage.mapping.forward(
                stage.layout, parts, rows, sites, gaps, predictors, inverse
            )
            logp += term
            tape.append((stage.layout, parts, kept, rows, sites, gaps))
        logps, of_predictors, _ = likelihood_at(likelihood, rows, predictors)
        found, standard = shared.copy(), offsets[0][0, block.in_plates :]
        found[linear] += scales * standard
        log_prior, gradient = predictor.shared.prior(found)
        # The coefficients have their own prior, in place of the Gaussian that shaped the map.
        logp += logps.sum() + log_prior + standard @ standard / 2

        of_noise, of_sites = [-own for own in offsets], np.zeros(sites.shape)
        of_noise[0][0, block.in_plates :] = scales * gradient[linear]
        of_designs = list(designs)
        for at in range(len(tape) - 1, -1, -1):
            gradients = of_noise[at], of_predictors, of_sites, of_designs[-1]
            of_designs[at] = self._stages[at].mapping.backward(*tape[at], *gradients)
        if len(linear) < len(shared):
            of_designs[:1] = [of_designs[0][:, span].copy() for span in block.spans]
            given = predictors, self._anchors, *of_sites, of_predictors, *of_designs
            gradient += predictor.pull_back(shared, groups.table, *given)
        gradient = self._as_position(gradient, of_noise)
        if not np.isfinite(logp + gradient.sum()):
            logp, gradient = -np.inf, np.zeros_like(gradient)
        position = self._as_position(shared, [stage.noise for stage in self._stages])
        return Visit(position, logp, gradient, found, [*block.split(offsets[0][0]), *offsets[1:]])

    def _as_position(self, head: Array, by_stage: list[Array]) -> Array:
        flat = np.concatenate(
            [head, by_stage[0][0, : self._block.in_plates], *by_stage[1:-1]], None
        )
        flat[self._block.places] = by_stage[0][0]
        return flat
