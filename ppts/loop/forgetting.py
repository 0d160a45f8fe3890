"""How much old rows count."""

import math
from dataclasses import dataclass

import numpy as np

from ppts import _checks as check
from ppts.kernels.machine import Array

NEGLIGIBLE = 1e-9


@dataclass(frozen=True)
class Memory:
    """How much a row counts: fully within ``window``, or ``discount`` to the power of its age."""

    window: int | None = None
    discount: float | None = None

    def __post_init__(self) -> None:
        if self.window is not None and self.discount is not None:
            raise ValueError("Give window or discount, not both.")
        if self.window is not None:
            check.whole("window", self.window, 1)
        if self.discount is not None:
            holds = 0 < check.number("discount", self.discount) <= 1
            check.require(holds, "discount", self.discount, "above 0 and at most 1")

    def weighted(self, rows: Array, age: int = 0, least: float = NEGLIGIBLE) -> Array:
        """Return those that still count of consecutive rows, the last of which has this age."""
        discount, reach = self.discount or 1.0, self.window or age + len(rows)
        if discount < 1:
            reach = math.ceil(math.log(least) / math.log(discount))
        kept = rows[max(len(rows) + age - reach, 0) :].copy()
        kept[:, -1] = discount ** np.arange(age + len(kept) - 1, age - 1, -1)
        return kept
