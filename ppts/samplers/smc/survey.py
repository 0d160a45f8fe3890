"""Finds the sites of a posterior by looking along its coordinates.

What is found only shapes proposals, so it needs no proof: a needless site costs time alone.
"""

from collections.abc import Iterator

import numpy as np

from ppts.kernels.machine import Array
from ppts.samplers.smc import lines, tuning
from ppts.samplers.smc.griddy import Site
from ppts.samplers.smc.posterior import Posterior
from ppts.samplers.smc.state import States


class Survey:
    """Finds sites, and remembers which coordinates each switch has been seen to own.

    Attributes
    ----------
    log_concave : bool
        Whether every line looked log-concave, and without an edge, in the last survey.
    """

    def __init__(self, posterior: Posterior) -> None:
        self._posterior, self._density = posterior, posterior.density
        # Walls leave a line no room, and the line of an angle has no end.
        self._open = ~posterior.walls[0].any(axis=0)
        for cells in posterior.angles:
            self._open[cells] = False
        self._owners = np.full(self._density.continuous, -1)
        self.log_concave = True
        spans = np.diff(posterior.supports).ravel()
        wide = np.count_nonzero(spans[np.isfinite(spans)] >= tuning.FEW_VALUES)
        self._most_values = max(tuning.FEW_VALUES, tuning.TABULATED_VALUES / max(int(wide), 1))

    def sites(self, states: States, hints: Array, rng: np.random.Generator) -> list[Site]:
        """Return the sites seen from one of the states; scans also pass through the hints."""
        posterior, reference, found = self._posterior, states[rng.integers(len(states))], []
        switches = {
            k: np.arange(low, high + 1.0)
            for k, (low, high) in enumerate(posterior.supports, states.continuous)
            if 0 < high - low < self._most_values
        }
        if switches and self._open.any():
            self._find_owners(reference.position, switches, rng)
        for k, values in switches.items():
            block = np.flatnonzero(self._owners == k).tolist()
            if len(block) > tuning.MAX_BLOCK or len(block) * len(values) > tuning.FEW_VALUES:
                block = []
            few = [posterior.prior_quantiles()[j, 1::2] for j in block]
            found.append(Site(k, values.tolist(), block, few))
        doubtful = list(self._not_log_concave(states, reference.position, rng))
        self.log_concave, line = not doubtful, np.empty(lines.SHAPE)
        for j in doubtful:
            quantiles = posterior.prior_quantiles()[j]
            even = np.linspace(quantiles[0], quantiles[-1], tuning.EVEN_NODES + 2)[1:-1]
            starts = np.append(quantiles, even)
            nodes = np.concatenate([starts, hints[:, j], reference.position[[j]]])
            lines.scan(self._density, reference.copy(), j, nodes, line)
            places, log_shares = lines.peaks(line)
            heavy = len(places) > 1 or lines.tail_ratio(line) > tuning.HEAVY_TAIL
            if heavy or lines.meets_an_edge(line):
                highest = places[np.argsort(-log_shares)[: tuning.PEAK_NODES]]
                found.append(Site(-1, [0.0], [j], [np.append(starts, highest)]))
        return found

    def _not_log_concave(
        self, states: States, reference: Array, rng: np.random.Generator
    ) -> Iterator[int]:
        """Yield the coordinates of each variable along which a slope rose or the support ended."""
        informed, half = (
            np.abs(states.likelihood_gradient).max(axis=0, initial=0),
            tuning.SCREENED // 2,
        )
        for cells in self._posterior.variables.values():
            own = np.arange(states.continuous)[cells]
            own = own[self._open[own]]
            if not len(own):
                continue
            # Half of those screened are the ones that the rows bear on most.
            ranked = own[np.argsort(-informed[own])]
            screened = np.append(ranked[:half], rng.permutation(ranked[half:])[:half])
            nodes = self._posterior.prior_quantiles()[screened]
            logps, slopes = self._along(reference, screened, nodes)
            slopes[logps == -np.inf] = np.nan
            with np.errstate(all="ignore"):
                gaps = np.diff(nodes)
                chords = np.diff(logps) / gaps
                # A log-concave density has each chord between the slopes at its ends.
                excess = np.fmax(chords - slopes[:, :-1], slopes[:, 1:] - chords) * gaps
            allowed = tuning.CONVEX_EXCESS + tuning.CONVEX_ROUNDING * np.abs(logps[:, 1:])
            if (excess > allowed).any() or np.isinf(logps).any():
                yield from own.tolist()

    def _along(self, reference: Array, coordinates: Array, nodes: Array) -> tuple[Array, Array]:
        """Return the log density and its slope, with each coordinate in turn set to its nodes."""
        positions = reference[None].repeat(nodes.size, axis=0)
        cells = np.arange(nodes.size), coordinates.repeat(nodes.shape[1])
        positions[cells] = nodes.ravel()
        states = self._density.at(positions)
        return states.log_density.reshape(nodes.shape), states.gradient[cells].reshape(nodes.shape)

    def _find_owners(
        self, reference: Array, switches: dict[int, Array], rng: np.random.Generator
    ) -> None:
        """Give a coordinate to the switch that changes its curvature, or else its slope."""
        positions = reference[None].repeat(len(switches) + 1, axis=0)
        for position, (k, values) in zip(positions[1:], switches.items(), strict=True):
            position[k] = rng.choice(values[values != position[k]])
        flipped = self._density.at(positions)
        flipped[flipped.log_density == -np.inf] = flipped[0]
        [free] = np.nonzero(self._open)
        slopes, quantiles = flipped.gradient[:, free], self._posterior.prior_quantiles()
        steps = tuning.OWNER_STEP * (quantiles[free, -4] - quantiles[free, 3])
        nodes = (reference[free] + steps)[:, None]
        stepped = np.array([self._along(each, free, nodes)[1][:, 0] for each in flipped.position])
        with np.errstate(all="ignore"):
            bends = np.abs(stepped - slopes) / steps
            changes = np.nan_to_num(np.abs(np.log(bends[1:] / bends[0])), posinf=0)
            shifts = np.nan_to_num(np.abs(slopes[1:] - slopes[0]) / np.sqrt(bends[0]), posinf=0)
        shifts[shifts < tuning.OWNER_SHIFT] = 0
        scores = np.where(changes.max(axis=0) > tuning.OWNER_BEND, changes, shifts)
        second, first = np.sort(np.vstack([scores, np.zeros(len(free))]), axis=0)[-2:]
        owned = first > tuning.OWNER_DOMINANCE * second
        self._owners[free[owned]] = np.array(list(switches))[scores.argmax(axis=0)[owned]]
