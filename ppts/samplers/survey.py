"""Finds the sites of a posterior by looking along its coordinates.

What is found only shapes proposals, so it needs no proof: a needless site costs time alone.
"""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import Self

import numpy as np

from ppts.kernels.machine import Array
from ppts.model.space import Space
from ppts.samplers import lines
from ppts.samplers.metropolis import FEW_VALUES
from ppts.samplers.sites import Site
from ppts.samplers.states import Layout, Target

_PRIOR_DRAWS = 512
_QUANTILES = 0, 0.01, 0.05, 0.15, 0.3, 0.5, 0.7, 0.85, 0.95, 0.99, 1
# Coordinates of each variable that are screened for a density that is not log-concave.
_SCREENED = 12
# `lines.tail_ratio` is 10 for a Normal, 22 for a Laplace, 29 for Student's t with 3 degrees of
# freedom and 770 for a Cauchy.
_HEAVY = 25.0
# A switch owns a coordinate if it matters this many times more to it than any other does.
_DOMINANCE = 3.0
_LARGEST_BLOCK = 8
# Values that the switches with many of them may tabulate in all.
_VALUES = 4096


class Survey:
    """Finds sites, and remembers which coordinates each switch has been seen to own.

    Attributes
    ----------
    log_concave : bool
        Whether every line looked log-concave, and without an edge, in the last survey.
    """

    def __init__(self, space: Space) -> None:
        self._space, self._layout = space, Layout(space.raw_size, space.continuous)
        # Walls leave a line no room, and the line of an angle has no end.
        self._open = ~space.walls[0].any(axis=0)
        for cells in space.angles:
            self._open[cells] = False
        self._owners = np.full(space.continuous, -1)
        self.log_concave = True
        spans = np.diff(space.supports).ravel()
        wide = np.count_nonzero(spans[np.isfinite(spans)] >= FEW_VALUES)
        self._most_values = _VALUES / max(int(wide), 1)

    def __deepcopy__(self, memo: dict) -> Self:
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _owners=self._owners.copy())
        return twin

    def sites(
        self, target: Target, states: Array, hints: Array, rng: np.random.Generator
    ) -> list[Site]:
        """Return the sites seen from one of the states; scans also pass through the hints."""
        reference, found = states[rng.integers(len(states))], []
        switches = {
            k: np.arange(low, high + 1.0)
            for k, (low, high) in enumerate(self._space.supports, self._layout.moving)
            if 0 < high - low < max(FEW_VALUES, self._most_values)
        }
        if switches and self._open.any():
            self._find_owners(target, reference, switches, rng)
        for k, values in switches.items():
            block = np.flatnonzero(self._owners == k).tolist()
            if len(block) > _LARGEST_BLOCK or len(block) * len(values) > FEW_VALUES:
                block = []
            few = [_prior_quantiles(self._space)[j, 1::2] for j in block]
            found.append(Site(k, values.tolist(), block, few))
        doubtful = list(self._not_log_concave(target, states, reference, rng))
        self.log_concave, line = not doubtful, np.empty(lines.SHAPE)
        for j in doubtful:
            quantiles = _prior_quantiles(self._space)[j]
            starts = np.append(quantiles, np.linspace(quantiles[0], quantiles[-1], 8)[1:-1])
            nodes = np.concatenate([starts, hints[:, j], reference[[j]]])
            lines.scan(target, reference.copy(), self._layout.moving, j, nodes, line)
            places, log_shares = lines.peaks(line)
            if len(places) > 1 or lines.tail_ratio(line) > _HEAVY or lines.meets_an_edge(line):
                highest = places[np.argsort(-log_shares)[:6]]
                found.append(Site(-1, [0.0], [j], [np.append(starts, highest)]))
        return found

    def _not_log_concave(
        self, target: Target, states: Array, reference: Array, rng: np.random.Generator
    ) -> Iterator[int]:
        """Yield the coordinates of each variable along which a slope rose or the support ended."""
        layout = self._layout
        informed = np.abs(layout.gradient_parts(states)[1]).max(axis=0, initial=0)
        for cells in self._space.raw_slices.values():
            own = np.arange(layout.moving)[cells]
            own = own[self._open[own]]
            if not len(own):
                continue
            # Half of those screened are the ones that the rows bear on most.
            ranked = own[np.argsort(-informed[own])]
            others = rng.permutation(ranked[_SCREENED // 2 :])
            screened = np.append(ranked[: _SCREENED // 2], others[: _SCREENED // 2])
            nodes = _prior_quantiles(self._space)[screened]
            logps, slopes = self._along(target, reference, screened, nodes)
            slopes[logps == -np.inf] = np.nan
            with np.errstate(all="ignore"):
                gaps = np.diff(nodes)
                chords = np.diff(logps) / gaps
                # A log-concave density has each chord between the slopes at its ends.
                excess = np.fmax(chords - slopes[:, :-1], slopes[:, 1:] - chords) * gaps
            if (excess > 0.01 + 1e-9 * np.abs(logps[:, 1:])).any() or np.isinf(logps).any():
                yield from own.tolist()

    def _along(
        self, target: Target, reference: Array, coordinates: Array, nodes: Array
    ) -> tuple[Array, Array]:
        """Return the log density and its slope, with each coordinate in turn set to its nodes."""
        raw = reference[None, : self._layout.size].repeat(nodes.size, axis=0)
        cells = np.arange(nodes.size), coordinates.repeat(nodes.shape[1])
        raw[cells] = nodes.ravel()
        states = self._layout.at(target, raw)
        logps, slopes = self._layout.logps(states), self._layout.gradients(states)[cells]
        return logps.reshape(nodes.shape), slopes.reshape(nodes.shape)

    def _find_owners(
        self, target: Target, reference: Array, switches: dict[int, Array], rng: np.random.Generator
    ) -> None:
        """Give a coordinate to the switch that changes its curvature, or else its slope."""
        flipped = reference[None].repeat(len(switches) + 1, axis=0)
        for state, (k, values) in zip(flipped[1:], switches.items(), strict=True):
            state[k] = rng.choice(values[values != state[k]])
        flipped = self._layout.at(target, flipped)
        flipped[self._layout.logps(flipped) == -np.inf] = flipped[0]
        [free] = np.nonzero(self._open)
        slopes, quantiles = self._layout.gradients(flipped)[:, free], _prior_quantiles(self._space)
        steps = 1e-4 * (quantiles[free, -4] - quantiles[free, 3])
        nodes = (reference[free] + steps)[:, None]
        stepped = np.array([self._along(target, state, free, nodes)[1][:, 0] for state in flipped])
        with np.errstate(all="ignore"):
            bends = np.abs(stepped - slopes) / steps
            changes = np.nan_to_num(np.abs(np.log(bends[1:] / bends[0])), posinf=0)
            shifts = np.nan_to_num(np.abs(slopes[1:] - slopes[0]) / np.sqrt(bends[0]), posinf=0)
        shifts[shifts < 0.5] = 0
        scores = np.where(changes.max(axis=0) > 0.2, changes, shifts)
        second, first = np.sort(np.vstack([scores, np.zeros(len(free))]), axis=0)[-2:]
        owned = first > _DOMINANCE * second
        self._owners[free[owned]] = np.array(list(switches))[scores.argmax(axis=0)[owned]]


@lru_cache(maxsize=4)
def _prior_quantiles(space: Space) -> Array:
    """Return rising quantiles of the prior, or of guesses at it, for each continuous coordinate."""
    draws = np.array(list(islice(space.candidates(np.random.default_rng(0)), _PRIOR_DRAWS)))
    draws = np.nan_to_num(draws[:, : space.continuous], posinf=0, neginf=0)
    return np.quantile(draws, _QUANTILES, axis=0).T.copy()
