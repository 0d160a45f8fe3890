"""Weighted states that follow a table of rows as its weights change."""

import numpy as np

from ppts.kernels.machine import Array, evaluate, kernel, stream_of
from ppts.kernels.table import MergedTable, Table
from ppts.model import CompiledModel
from ppts.samplers.metropolis import differential_evolution
from ppts.samplers.mover import Mover
from ppts.samplers.peaks import Peaks
from ppts.samplers.starts import check_proper, find_states
from ppts.samplers.states import Layout, Target, refresh_each, target_of

# Taking rows out gives heavy-tailed weights, which an effective size overlooks.
_REMOVAL_SPREAD = 0.3
_PATIENT_STAGES, _MAX_STAGES = 100, 2000
# A row that takes longer to take out leaves a posterior that is nearer to the prior.
_MAX_REMOVAL_STAGES = 40
# A running sum that has held a term this large has lost the digits that a move compares.
_HUGE = 1e8
_EXCHANGES = 20
# The change in log odds between modes that makes them worth comparing again.
_DRIFT = 0.5


class Particles:
    """A population on the posterior given ``table``; `ppts.samplers.states` lays out its states.

    It starts from prior draws where those are exact and the table is empty, else from a burn-in.

    Attributes
    ----------
    effective : float
        How many equal states the weighted ones are worth.
    uses : int
        Picks since the states last moved.
    stages : int
        Steps that the last tempering took.
    renewals : int
        How often the states have moved.
    peaks : Peaks
        Separate modes, whose densities are kept in step with the table.
    trouble : str or None
        What went wrong in the burn-in.
    """

    def __init__(
        self, model: CompiledModel, table: MergedTable, count: int, rng: np.random.Generator
    ) -> None:
        self.model, self.table, self.count, self.rng = model, table, count, rng
        space = model.space
        self._size, self._moving = space.raw_size, space.continuous
        self.layout = Layout(self._size, self._moving)
        self._likelihood = self.layout.likelihood
        self.trouble: str | None = None
        self.stages = self.renewals = 0
        self._drift, self._ladder_is_fresh = 0.0, False
        self.states, starts, all_valid = find_states(model, table, count, rng)
        self._starts, self.peaks = starts, Peaks(self.layout, self.states)
        self.mover = Mover(space, self.states)
        check_proper(space, self.layout.gradients(self.states))
        self._weigh_equally()
        if all_valid and space.forward_is_exact and space.can_draw_forward and not table.size:
            self.renew()
        else:
            self._settle()

    def target(self) -> Target:
        """Return the posterior as the kernels take it."""
        return target_of(self.model, self.table)

    def pick(self, count: int) -> Array:
        """Return the positions of states, picked by weight."""
        return self._at(self.rng.random(count))

    def pick_one(self) -> int:
        """Return what `pick` would for one state, in a third of the time."""
        return int(self._totals.searchsorted(self._totals[-1] * self.rng.random(), "right"))

    def move(self, states: Array, positions: Array, sweeps: int) -> None:
        """Move copies of the states at some positions, each by the proposals of its own half."""
        target = self.target()
        for half in (0, 1):
            if (own := (positions >= self.count // 2) == half).any():
                some = states[own]
                for _ in range(sweeps):
                    self.mover.sweep(target, some, half, self.rng)
                states[own] = some

    def renew(self, interim: bool = False) -> None:
        """Resample the states by weight, and move them until the copies have parted.

        ``interim`` says that the table is only on its way to the weights that it should have.
        """
        if interim:
            self.mover.crossing.look(self.states, self.mover.has_jumps)
            self.mover.crossing.ladder = None
        elif not (self.mover.crossing.ladder and self._ladder_is_fresh):
            self._fit_ladder()
        for cells in self.model.space.angles:
            # Left alone, angles drift whole turns apart, and no one frame fits them.
            turns = np.exp(1j * self.states[:, cells])
            centre = turns.mean(axis=0)
            self.states[:, cells] = np.angle(centre) + np.angle(turns / centre)
        # Systematic resampling keeps the order, so only one state has copies in both halves.
        spokes = (np.arange(self.count) + self.rng.random()) / self.count
        ancestors = self._at(spokes).clip(max=self.count - 1)
        target, cut = self.target(), ancestors[self.count // 2]
        self.mover.fit(target, self.states, np.exp(self.log_weights), cut, self.rng)
        self.states = self.states[ancestors]
        self._weigh_equally()
        self.mover.renew(target, self.states, self.rng, interim)
        self.renewals += 1

    def lacks_a_mode(self) -> bool:
        """Whether rows have raised a mode that weights cannot speak for, since it has no states."""
        if self._drift < _DRIFT:
            return False
        jumps, self._drift = self.mover.halves[0].jumps, 0.0
        return self.peaks.is_outdated() or bool(jumps and jumps.is_outdated())

    def redistribute(self) -> None:
        """Move the states until each known mode has its share of them."""
        self.mover.peaks = peaks = self.peaks.contenders
        for _ in range(3):
            self.renew()
            for _ in range(_EXCHANGES if len(peaks) else 0):
                stream = stream_of(self.rng)
                differential_evolution(self.target(), peaks, self.states, self._moving, stream)

    def reweigh(self, row: Array) -> bool:
        """Weigh the states by one flat row, unless that would leave under half in effect."""
        address, half = self.model.log_likelihood.address, self.count / 2
        effective = _reweigh(
            address, self.states, self._moving, row, self.log_weights, self._totals, half
        )
        if effective >= half:
            self.effective, self._ladder_is_fresh = effective, False
            for states in self._landmarks() if self.mover.sites or len(self.peaks.states) else ():
                # As `_follow` does, in a fifth of the time.
                lags, totals = np.zeros(len(states)), np.empty(len(states))
                _reweigh(address, states, self._moving, row, lags, totals, -np.inf)
                self._drift -= min(lags.tolist())
        return effective >= half

    def temper(self, rows: Array) -> bool:
        """Add rows to the table, or take them out, by degrees; False if the states cannot follow.

        The table has them in full either way.
        """
        table, held = self.table, self.table.size
        extra, removal = self.model.rows.table(rows), rows[0, -1] < 0
        table.append(rows)
        reached, finished, exact, self.stages = 0.0, False, True, 0
        while not finished and self.stages < (_MAX_REMOVAL_STAGES if removal else _MAX_STAGES):
            change = self._likelihood_of(self.states, extra)
            allowed = np.isfinite(change[:, 0]) & (self.log_weights > -np.inf)
            if allowed.sum() < self.count / 8 or self.layout.lacks_digits(self.states):
                break
            change[~allowed], self.log_weights[~allowed] = 0, -np.inf
            step = self._longest_step(change[:, 0], 1 - reached, removal)
            finished, reached, self.stages = step == 1 - reached, reached + step, self.stages + 1
            exact &= bool(np.abs(step * change).max() < _HUGE)
            self._shift(step * np.nan_to_num(change, posinf=0, neginf=0))
            self._follow(extra, step)
            table.weights[held:] = reached * rows[:, -1]
            # A row that drags the posterior ever further would outlast the stages anyway.
            ahead = -np.log(reached) / np.log1p(step / reached) if reached else 0
            if self.stages > _PATIENT_STAGES and self.stages + ahead > _MAX_STAGES:
                break
            if not finished:
                self._recompute(unless=exact)
                self.renew(interim=True)
        table.size = held
        table.merge(rows)
        return finished and self._finish(extra if removal else None, exact)

    def _finish(self, removed: Table | None, exact: bool) -> bool:
        """Renew the states after a tempering, if need be; False if they must start again."""
        # No weight shows the values that a row ruled out. Moves regain them if they are near, but
        # not if there is room among them for a draw from the prior.
        barred = self._starts[:0]
        if removed is not None:
            barred = self._starts[~np.isfinite(self._likelihood_of(self._starts, removed)[:, 0])]
            if np.isfinite(self.layout.logps(self.layout.at(self.target(), barred))).any():
                return False
        self._recompute(unless=exact and not len(barred))
        if self.stages > 1:
            self._fit_ladder()
        # Few states survive in a funnel's neck, so their weights say little of its mass.
        doubtful = len(barred) or (self.mover.crossing.ladder and self._ladder_is_fresh)
        for _ in range(2 if doubtful else self.effective < self.count * 0.6):
            self.renew()
        return True

    def fade(self, factor: float) -> bool:
        """Lower the weight of every row in the table; False if the states cannot follow."""
        for _ in range(_MAX_REMOVAL_STAGES):
            if factor >= 1:
                break
            spread = self.states[:, self._likelihood.start].std()
            step = max(factor, 1 - _REMOVAL_SPREAD / max(spread, 1e-300), 0.5)
            factor /= step
            self.table.weights[:] *= step
            self._shift((step - 1) * self.states[:, self._likelihood])
            for states in self._landmarks():
                states[:, self._likelihood] *= step
                self._drift = np.inf
            if factor < 1 or self.effective < self.count / 2:
                self.renew(interim=factor < 1)
        self.table.weights[:] *= min(factor, 1)
        return factor >= 1

    def _fit_ladder(self) -> None:
        states = self.states[self.log_weights > -np.inf]
        mover = self.mover
        mover.crossing.look(states, mover.has_jumps)
        mover.crossing.fit(self.target(), states, mover.halves[0].frame.widths)
        self._ladder_is_fresh = True

    def _likelihood_of(self, states: Array, rows: Table | Array) -> Array:
        points = np.ascontiguousarray(states[:, : self._size])
        return self.model.log_likelihood(points, self._moving + 1, rows)

    def _landmarks(self) -> list[Array]:
        """Return the stacks of states that mark modes."""
        jumps = self.mover.halves[0].jumps
        stacks = [self.peaks.states, *([jumps.modes] if jumps else [])]
        return [states for states in stacks if len(states)]

    def _follow(self, rows: Table | Array, power: float = 1.0) -> None:
        for states in self._landmarks():
            change = self._likelihood_of(states, rows)
            with np.errstate(invalid="ignore"):
                states[:, self._likelihood] += power * change
            heights = change[:, 0].tolist()
            self._drift += power * (max(heights) - min(heights))

    def _recompute(self, unless: bool) -> None:
        for states in () if unless else (self.states, *self._landmarks()):
            refresh_each(self.target(), states, self._moving)

    def _settle(self) -> None:
        """Burn in, until the density has stopped rising."""
        best, calm = -np.inf, 0
        for turn in range(500):
            logps = self.layout.logps(self.states)
            middle = np.median(logps)
            # A state this far below the others is stuck where the posterior has no mass.
            lost = logps < np.quantile(logps, 0.9) - 30 - 2 * self._size
            self._set_weights(np.where(lost, -np.inf, 0.0))
            self.renew()
            calm = 0 if middle > best + 0.5 * np.sqrt(self._size) or lost.any() else calm + 1
            best = max(best, middle)
            if calm >= 8 or (turn > 30 and self.layout.lacks_digits(self.states)):
                return
        self.trouble = (
            "The sampler's warm-up did not settle, so the posterior may be improper. Give every "
            "variable a proper prior."
        )

    def _longest_step(self, change: Array, limit: float, removal: bool) -> float:
        """Find how much of a change in log weights leaves enough states in effect."""
        if removal:
            limit = min(limit, _REMOVAL_SPREAD / max(change.std(), 1e-300))
        floor = min(0.45 * self.count, 0.9 * _effective_size(self.log_weights))
        steps = limit * 0.75 ** np.arange(8)
        while steps[-1] > 0:
            enough = _effective_size(self.log_weights + steps[:, None] * change) >= floor
            if enough.any():
                return float(steps[enough.argmax()])
            steps *= 0.1
        return limit

    def _at(self, quantiles: Array) -> Array:
        return self._totals.searchsorted(self._totals[-1] * quantiles, "right")

    def _shift(self, change: Array) -> None:
        """Add to each state's log likelihood and its gradient, and so to its log weight."""
        self.states[:, self._likelihood] += change
        self._ladder_is_fresh = False
        self._set_weights(self.log_weights + change[:, 0])

    def _weigh_equally(self) -> None:
        self.uses = 0
        self._set_weights(np.zeros(self.count))

    def _set_weights(self, log_weights: Array) -> None:
        self.log_weights = log_weights - log_weights.max()
        self._totals = np.exp(self.log_weights).cumsum()
        self.effective = float(_effective_size(log_weights))


def _effective_size(log_weights: Array) -> Array:
    weights = np.exp(log_weights - log_weights.max(axis=-1, keepdims=True))
    return weights.sum(axis=-1) ** 2 / (weights**2).sum(axis=-1)


@kernel
def _reweigh(
    likelihood: int,
    states: Array,
    moving: int,
    row: Array,
    log_weights: Array,
    totals: Array,
    least: float,
) -> float:
    """Return the effective size that a row would leave, and apply it if that is enough."""
    count, first = len(states), states.shape[1] - moving - 1
    change, top = np.empty((count, moving + 1)), -np.inf
    for i in range(count):
        evaluate(likelihood, states[i], row, 1, 0, 1, change[i])
        top = max(top, log_weights[i] + change[i, 0])
    total, squares, finite = 0.0, 0.0, True
    weights = np.empty(count)
    for i in range(count):
        weights[i] = np.exp(log_weights[i] + change[i, 0] - top)
        total += weights[i]
        squares += weights[i] ** 2
        for j in range(moving + 1):
            finite &= abs(change[i, j]) < np.inf
    effective = total**2 / squares if finite else 0.0
    if effective >= least:
        for i in range(count):
            log_weights[i] += change[i, 0] - top
            totals[i] = weights[i] + (totals[i - 1] if i else 0.0)
            held = states[i, first:]
            for j in range(moving + 1):
                held[j] += change[i, j]
    return effective
