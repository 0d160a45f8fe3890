"""Notices old decisions that pile up untold, as when only the conversions are ever told."""

from collections.abc import Sequence

from ppts.diagnostics.verdict import Finding

# Fewer decisions than this, or a smaller share, are ordinary losses and long delays.
_FEW, _SHARE = 20, 0.25
_MEND = "Tell the rest, close them with expire(older_than, outcome), or withdraw them."


def backlog(untold: Sequence[int], last_told: int, mend: str = _MEND) -> tuple[Finding, ...]:
    """Judge the numbers of the decisions with no outcome, given the highest number with one.

    A decision is old once one that came after twice as many has been told. That needs no guess of
    how long outcomes take, and a batch with no outcome yet makes none old.
    """
    old = (last_told + 1) // 2
    count = sum(number < old for number in untold)
    if count < max(_FEW, _SHARE * old):
        return ()
    problem = (
        f"{count:,} of the oldest {old:,} decisions are still pending with no outcome, though much "
        "later ones were told. If only some kinds of outcome get told, such as conversions, every "
        "estimate is biased."
    )
    return (Finding("untold", "record", problem, mend),)
