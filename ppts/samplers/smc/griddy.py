"""Griddy Gibbs steps (Ritter and Tanner, 1992), for coordinates that HMC cannot cross or cover.

A *site* is a coordinate with several modes, heavy tails or an edge of the support, or a discrete
coordinate with the continuous ones that it switches. Its conditional density is tabulated at a
reference state, and other states propose from that table, with a Metropolis correction. The
table holds every mode along the coordinate, so an emptied one is entered again at its due rate.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppts.kernels.machine import Array, copy, kernel, uniform
from ppts.samplers.smc import lines, tuning
from ppts.samplers.smc.metropolis import consider
from ppts.samplers.smc.state import States
from ppts.samplers.smc.target import Density


class Site(NamedTuple):
    """Coordinates that jump together.

    ``switch`` is a discrete coordinate and ``values`` all that it can take, or -1 and one dummy
    value. ``starts`` holds the first nodes of a scan for each continuous coordinate in ``block``.
    """

    switch: int
    values: Sequence[float]
    block: Sequence[int]
    starts: Sequence[Array]


class GriddyGibbs:
    """The sites' conditional densities at one reference state.

    Attributes
    ----------
    modes : States
        A state at each mode of each site, whose densities the owner keeps up to date.
    """

    def __init__(self, density: Density, sites: Sequence[Site], reference: States) -> None:
        count = sum(len(site.values) * len(site.block) for site in sites)
        self._lines, self._coordinates = np.empty((count, *lines.SHAPE)), np.empty(count, int)
        self._filled = 0
        options: list[tuple[float, float]] = []
        index, modes, shares = [], [], []
        for site in sites:
            first = self._filled
            index.append((site.switch, len(options), len(site.values), first, len(site.block)))
            tops, masses = self._scan(density, site, reference)
            log_shares = masses - np.logaddexp.reduce(masses)
            chances = np.exp(log_shares) + tuning.LEAST_CHANCE / len(masses)
            options += zip(site.values, chances / chances.sum(), strict=True)
            if site.switch < 0:
                places, log_shares = lines.peaks(self._lines[first])
                tops = tops.repeat(len(places), axis=0)
                tops[:, site.block[0]] = places
            if len(tops) > 1:
                modes.append(tops)
                shares.append(log_shares)
        self._index, self._options = np.array(index), np.array(options)
        self.modes = density.at(np.vstack([np.empty((0, density.size)), *modes]))
        self._sizes = np.array([len(each) for each in shares], int)
        self._shares = np.concatenate([[], *shares])
        self._logps = self.modes.log_density

    def move(self, density: Density, states: States, stream: Any) -> None:
        """Propose a jump at each site in turn, in place."""
        tables = self._index, self._options, self._coordinates, self._lines
        _jump(density.packed, tables, states.data, states.continuous, stream)

    def has_risen(self) -> bool:
        """Whether rows have raised a mode that the states are likely to lack."""
        if not len(self.modes):
            return False
        with np.errstate(invalid="ignore"):
            now = np.fmax(self._shares + self.modes.log_density - self._logps, -np.inf)
            totals = np.logaddexp.reduceat(now, self._sizes.cumsum() - self._sizes)
            now -= totals.repeat(self._sizes)
        risen = now > np.maximum(self._shares + tuning.MODE_GAIN, tuning.MATTERING_SHARE)
        return bool((risen & (self._shares < tuning.EMPTY_SHARE)).any())

    def _scan(self, density: Density, site: Site, reference: States) -> tuple[Array, Array]:
        """Fill a site's lines, and return the top position and the log mass for each value."""
        tops = States.join([reference] * len(site.values))
        if site.switch >= 0:
            tops.position[:, site.switch] = site.values
        if not site.block:
            density.refresh(tops)
        widths = np.zeros((len(tops), len(site.block)))
        for state, width in zip(tops, widths, strict=True):
            own = slice(self._filled, self._filled + len(site.block))
            self._coordinates[own], self._filled = site.block, own.stop
            # With several coordinates, the first pass only climbs.
            for _ in range(min(len(site.block), 2)):
                for at, (j, starts) in enumerate(zip(site.block, site.starts, strict=True)):
                    nodes, line = np.append(starts, state.position[j]), self._lines[own][at]
                    width[at] = lines.scan(density, state, j, nodes, line)
        return tops.position, np.fmax(tops.log_density + widths.sum(axis=1), -1e300)


@kernel
def _jump(density: Any, tables: Any, states: Array, continuous: int, stream: Any) -> None:
    index, options, coordinates, tabulated = tables
    trial = np.empty(states.shape[1])
    for state in states:
        for site in index:
            switch, first, count, first_line, size = site[0], site[1], site[2], site[3], site[4]
            copy(state, trial)
            old, new, luck = 0, 0, uniform(stream)
            while new < count - 1 and luck >= options[first + new, 1]:
                luck -= options[first + new, 1]
                new += 1
            if switch >= 0:
                old, trial[switch] = int(state[switch] - options[first, 0]), options[first + new, 0]
            log_ratio = np.log(options[first + old, 1] / options[first + new, 1])
            for at in range(size):
                back, forth = first_line + old * size + at, first_line + new * size + at
                j = coordinates[back]
                trial[j] = lines.draw(tabulated[forth], stream)
                log_ratio += lines.log_density(tabulated[back], state[j])
                log_ratio -= lines.log_density(tabulated[forth], trial[j])
            if (size or new != old) and np.isfinite(log_ratio):
                consider(density, state, trial, continuous, log_ratio, stream)
