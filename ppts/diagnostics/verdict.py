"""What the checks found, in plain words."""

from dataclasses import dataclass, field
from typing import Literal

FALSE_ALARMS = 0.01
"""The chance that a family of statistical tests, taken together, faults something healthy."""


@dataclass(frozen=True)
class Finding:
    """One failed check.

    Attributes
    ----------
    check : str
        A short name, such as ``"r_hat"`` or ``"predictive"``.
    blame : {"sampler", "model", "record"}
    problem, mend : str
    policy : str
        In an experiment, whose check it was.
    stretches : tuple of (int, int)
        In an experiment, the first and last round of each stretch that failed.
    """

    check: str
    blame: Literal["sampler", "model", "record"]
    problem: str
    mend: str
    policy: str = ""
    stretches: tuple[tuple[int, int], ...] = ()

    def __str__(self) -> str:
        owner = f"{self.policy}, " if self.policy else ""
        when = f", {self.when}" if self.stretches else ""
        return f"[{owner}{self.blame}{when}] {self.problem} {self.mend}".strip()

    @property
    def when(self) -> str:
        """The stretches as text."""
        return " and ".join(
            f"round {first:,}" if first == last else f"rounds {first:,} to {last:,}"
            for first, last in self.stretches
        )


@dataclass(frozen=True, repr=False)
class Verdict:
    """The outcome of some checks. Printing it gives all of it in plain words.

    Attributes
    ----------
    findings : tuple of Finding
    notes : tuple of str
        What was not assessed and why, and doubts that nothing confirmed.
    complete : bool
        False if the figures that the sampler needs are undefined.
    """

    findings: tuple[Finding, ...]
    notes: tuple[str, ...]
    complete: bool = field(default=True, kw_only=True)

    @property
    def ok(self) -> bool:
        """Whether the sampler was assessed, and no check failed."""
        return self.complete and not self.findings

    @property
    def headline(self) -> str:
        """Who is to blame, in one sentence."""
        if blamed := dict.fromkeys(f"the {finding.blame}" for finding in self.findings):
            return f"Problems found with {' and '.join(blamed)}."
        return "No problem found." if self.complete else "No verdict."

    def __bool__(self) -> bool:
        return self.ok

    def __repr__(self) -> str:
        return "\n".join([self.headline, *(f"- {line}" for line in (*self.findings, *self.notes))])
