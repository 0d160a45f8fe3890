"""Where an agent's random numbers, its clones' and its copies' come from."""

from typing import Any

import numpy as np


class Seeds:
    """Streams that all follow from one seed, or are all fresh if there is none.

    Attributes
    ----------
    own : array
        The seeds of the agent's decisions and of its looks.
    """

    def __init__(self, seed: Any) -> None:
        try:
            numbers = np.random.default_rng(seed).integers(2**63, size=(3, 2))
        except (TypeError, ValueError):
            raise ValueError(
                f"seed is {seed!r:.200}, but must be an integer of at least 0, a list of them, or "
                "a SeedSequence"
            ) from None
        self.own, self._root, self._clones = numbers[:2], numbers[2], 0
        self._fixed = seed is not None

    def of_clone(self) -> Any:
        """Return the seed of one more clone."""
        self._clones += 1
        return [*self._root, self._clones] if self._fixed else None

    def of_copy(self, stream: int | None) -> Any:
        """Return what replaces ``own`` in a copy, or None if it is to repeat the original.

        ``stream`` tells apart the users of a shared storage.
        """
        if self._fixed and stream is None:
            return None
        return Seeds([*self._root, 0, stream] if self._fixed else None).own
