"""When a running sum must be made again from the rows.

Taking a row out by subtraction leaves behind the rounding error of the sum that held it, which
after an outlier is larger than all that remains. So beside each sum goes its wear: the total of
its sizes at the times when rows were taken out. Once that dwarfs the sum, the belief is marked as
interrupted, and the agent starts a new one from the rows that count.

That takes a millionfold fall in a sum, or a million removals. So it is rare enough for the mean
cost of a round to depend on neither the window nor the history.
"""

from ppts.kernels.machine import inner

# Of sixteen digits, ten stay.
_MOST_WEAR = 1e6


@inner
def is_worn(wear: float, size: float) -> bool:
    """Whether a sum of this size has lost too many digits, or is not a number."""
    return not wear - _MOST_WEAR * size <= 0  # So is one where both have overflowed.
