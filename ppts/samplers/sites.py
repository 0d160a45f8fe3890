"""Gibbs-like jumps for the coordinates that HMC cannot cross or cover.

A *site* is a coordinate with several modes, heavy tails or an edge of the support, or a discrete
coordinate with the continuous ones that it switches. Its conditional density is tabulated at a
reference state, and other states propose from that table: a Metropolised griddy Gibbs step. The
table holds every mode along the coordinate, so an emptied one is entered again at its due rate.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ppts.kernels.machine import Array, copy, kernel, uniform
from ppts.samplers import lines
from ppts.samplers.metropolis import consider
from ppts.samplers.states import Layout, Target

# The least chance of proposing a value, times their number: other states may favour it more.
_FLOOR = 0.1
# A mode whose log share was below the first has next to no states. It matters again once it is
# above the second, and has gained the third.
_EMPTY, _MATTERS, _GAIN = -3.0, -4.0, 1.5


class Site(NamedTuple):
    """Coordinates that jump together.

    ``switch`` is a discrete coordinate and ``values`` all that it can take, or -1 and one dummy
    value. ``starts`` holds the first nodes of a scan for each continuous coordinate in ``block``.
    """

    switch: int
    values: Sequence[float]
    block: Sequence[int]
    starts: Sequence[Array]


class Jumps:
    """The sites' conditional densities at one reference state.

    Attributes
    ----------
    modes : array
        A state at each mode of each site, whose densities the owner keeps up to date.
    """

    def __init__(
        self, target: Target, layout: Layout, sites: Sequence[Site], reference: Array
    ) -> None:
        self._layout = layout
        count = sum(len(site.values) * len(site.block) for site in sites)
        self._lines, self._coordinates = np.empty((count, *lines.SHAPE)), np.empty(count, int)
        self._filled = 0
        options: list[tuple[float, float]] = []
        index, modes, shares = [], [], []
        for site in sites:
            first = self._filled
            index.append((site.switch, len(options), len(site.values), first, len(site.block)))
            tops, masses = self._scan(target, site, reference)
            log_shares = masses - np.logaddexp.reduce(masses)
            chances = np.exp(log_shares) + _FLOOR / len(masses)
            options += zip(site.values, chances / chances.sum(), strict=True)
            if site.switch < 0:
                places, log_shares = lines.peaks(self._lines[first])
                tops = tops.repeat(len(places), axis=0)
                tops[:, site.block[0]] = places
            if len(tops) > 1:
                modes.append(tops)
                shares.append(log_shares)
        self._index, self._options = np.array(index), np.array(options)
        self.modes = layout.at(target, np.vstack([reference[None][:0], *modes]))
        self._sizes = np.array([len(each) for each in shares], int)
        self._shares = np.concatenate([[], *shares])
        self._logps = layout.logps(self.modes)

    def move(self, target: Target, states: Array, stream: Any) -> None:
        """Propose a jump at each site in turn, in place."""
        tables = self._index, self._options, self._coordinates, self._lines
        _jump(target, tables, states, self._layout.moving, stream)

    def is_outdated(self) -> bool:
        """Whether rows have raised a mode that the states are likely to lack."""
        if not len(self.modes):
            return False
        with np.errstate(invalid="ignore"):
            now = np.fmax(self._shares + self._layout.logps(self.modes) - self._logps, -np.inf)
            totals = np.logaddexp.reduceat(now, self._sizes.cumsum() - self._sizes)
            now -= totals.repeat(self._sizes)
        risen = now > np.maximum(self._shares + _GAIN, _MATTERS)
        return bool((risen & (self._shares < _EMPTY)).any())

    def _scan(self, target: Target, site: Site, reference: Array) -> tuple[Array, Array]:
        """Fill a site's lines, and return the top state and the log mass for each value."""
        layout, tops = self._layout, reference[None].repeat(len(site.values), axis=0)
        if site.switch >= 0:
            tops[:, site.switch] = site.values
        if not site.block:
            tops = layout.at(target, tops)
        widths = np.zeros((len(tops), len(site.block)))
        for state, width in zip(tops, widths, strict=True):
            own = slice(self._filled, self._filled + len(site.block))
            self._coordinates[own], self._filled = site.block, own.stop
            # With several coordinates, the first pass only climbs.
            for _ in range(min(len(site.block), 2)):
                for at, (j, starts) in enumerate(zip(site.block, site.starts, strict=True)):
                    nodes, line = np.append(starts, state[j]), self._lines[own][at]
                    width[at] = lines.scan(target, state, layout.moving, j, nodes, line)
        return tops, np.fmax(layout.logps(tops) + widths.sum(axis=1), -1e300)


@kernel
def _jump(target: Any, tables: Any, states: Array, moving: int, stream: Any) -> None:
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
                consider(target, state, trial, moving, log_ratio, stream)
