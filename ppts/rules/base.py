"""The protocol that every rule follows, and the decisions that follow from its one method."""

from abc import ABC, abstractmethod
from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ppts.kernels.machine import Array
from ppts.rules.turn import Request, Turn
from ppts.storage.base import Choice

_REPLAYS = 200  # Of a ranking by lot, for its propensities.


class Rule(ABC):
    """A way to decide. Only `chances` needs writing, and any object that has it will do.

    A rule holds settings and no state: clones share it, and a reopened study could not restore it.
    """

    @abstractmethod
    def chances(self, turn: Turn) -> ArrayLike:
        """Return the chance of choosing each candidate.

        The agent draws the lot, mixes in the floor, and logs the chance as the propensity.

        Examples
        --------
        >>> class Softmax:
        ...     def chances(self, turn):
        ...         weights = np.exp(10 * turn.rewards().mean(axis=0))
        ...         return weights / weights.sum()
        """

    def _choose(self, request: Request) -> list[Choice]:
        """Make one decision in each context."""
        choices: list[Choice] = []
        for at in range(len(request.contexts)):
            odds = self._checked(Turn(request, at, choices), request.floor)
            index = _lot(odds, request.learner.rng)
            chance = min(float(odds[index]), 1.0) if request.propensity else None
            choices.append(request.choice(at, index, chance))
        return choices

    def _choose_top(self, request: Request) -> list[Choice]:
        """Choose different actions, each from the candidates that the earlier ones left."""
        taken: list[int] = []
        for _ in range(request.wanted):
            taken.append(_lot(self._left(request, taken), request.learner.rng))
        if not request.propensity:
            return [request.choice(0, index) for index in taken]
        rng, paths = request.learner.view_rng, Counter({frozenset[int](): _REPLAYS - 1})
        for _ in taken:
            before, paths = paths, Counter()
            for path, count in before.items():
                counts = rng.multinomial(count, self._left(request, sorted(path)))
                paths.update({path | {i}: counts[i] for i in np.flatnonzero(counts).tolist()})
        # Counting the decision's own ranking keeps its actions' chances above zero.
        hits = [1 + sum(count for path, count in paths.items() if i in path) for i in taken]
        return [request.choice(0, i, int(n) / _REPLAYS) for i, n in zip(taken, hits, strict=True)]

    def _odds(self, request: Request, at: int) -> Array:
        """Return each action's chance of being chosen next in a context."""
        return self._checked(Turn(request, at), request.floor)

    def _left(self, request: Request, taken: list[int]) -> Array:
        odds = np.zeros(request.offer.table.size)
        among = np.delete(np.arange(len(odds)), taken)
        odds[among] = self._checked(Turn(request, 0, [request.choice(0, i) for i in taken], among))
        return odds

    def _checked(self, turn: Turn, floor: float = 0.0) -> Array:
        """Return `chances`, with none for what every draw forbids, and with the floor mixed in."""
        allowed, given = turn.allowed(), self.chances(turn)
        odds = np.asarray(given)
        valid = odds.shape == allowed.shape and odds.dtype.kind in "fiub"
        if not (valid and odds.min() >= 0 and abs(odds.sum() - 1) < 1e-6):
            raise ValueError(
                f"The rule {self!r} gave {given!r:.200}. Its chances must return {len(allowed):,} "
                "numbers, one for each candidate, that are not negative and sum to 1."
            )
        if not (odds := odds * (allowed > 0)).any():
            raise ValueError(
                f"The rule {self!r} gave a chance only to actions whose reward is -inf under every "
                "draw. Let it read turn.rewards(), and choose among the others."
            )
        odds, floors = odds / odds.sum(dtype=float), floor * allowed
        return floors + max(1 - floors.sum(), 0) * odds if floor else odds


@dataclass(frozen=True, repr=False)
class Own(Rule):
    """A user's object as a rule."""

    rule: Any

    def chances(self, turn: Turn) -> ArrayLike:
        return self.rule.chances(turn)

    def __repr__(self) -> str:
        plain = type(self.rule).__repr__ is object.__repr__
        return type(self.rule).__name__ if plain else repr(self.rule)


def _lot(odds: Array, rng: np.random.Generator) -> int:
    totals = odds.cumsum()
    return int(totals.searchsorted(totals[-1] * rng.random(), "right"))
