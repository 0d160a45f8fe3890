"""Each figure of a checkpoint: where it fails, what that means, and the mend."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri, ndtri

from ppts.diagnostics.verdict import FALSE_ALARMS
from ppts.kernels.machine import Array

PARETO_K = 0.7
# A healthy chain may take this many draws for each independent one.
_SLOWNESS = 4
# Standard errors for about 25 independent draws in each of two samples: a pool holds no more.
_SHIFT_ERROR, _SCALE_ERROR = 0.28, 0.12
REPARAMETERISE = (
    "Write hierarchical priors in non-centred form, tighten very vague ones, and break any "
    "symmetry between parameters."
)
_MORE_EXACT = "Use sampler='mcmc'; if it is that already, try ppts.samplers.MCMC(256, pool=False)."


@dataclass(frozen=True)
class Threshold:
    """The bound of a healthy figure; ``problem`` has a place for the worst value."""

    label: str
    bound: float
    problem: str
    mend: str
    at_least: bool = False

    def fails(self, values: Array) -> Array:
        """Say which values are past the bound. A missing one is not."""
        return values < self.bound if self.at_least else values > self.bound

    def worst(self, values: Array, axis: int | None = None) -> Array:
        """Return the least healthy value, or NaN if all are missing."""
        return (np.fmin if self.at_least else np.fmax).reduce(values, axis=axis)


def limits(draws: int, chains: int, comparisons: int) -> dict[str, Threshold]:
    """Set the bounds for chains of this size, given how many parameters are checked in all."""
    chance = FALSE_ALARMS / max(comparisons, 1)
    # Split chains: R-hat squared is 1 + (slowness * chi-square / freedom - 1) / length.
    freedom, z = 2 * chains - 1, -ndtri(chance / 2)
    r_hat = np.sqrt(1 + (_SLOWNESS * chdtri(freedom, chance) / freedom - 1) / (draws // 2))
    ess, total = 0.04 * draws * chains, f"of {draws * chains:,} draws"
    return {
        "r_hat": Threshold("R-hat", r_hat, "Chains disagree: R-hat is {:.2f}.", REPARAMETERISE),
        "ess_bulk": Threshold(
            "Bulk ESS", ess, f"Chains mix slowly: bulk ESS is {{:.0f}} {total}.",
            REPARAMETERISE, at_least=True,
        ),
        "ess_tail": Threshold(
            "Tail ESS", ess, f"Chains seldom reach the tails: tail ESS is {{:.0f}} {total}.",
            REPARAMETERISE, at_least=True,
        ),
        "bfmi": Threshold(
            "BFMI", 0.3, "Chains move slowly between energy levels: BFMI is {:.2f}.",
            REPARAMETERISE, at_least=True,
        ),
        "divergent": Threshold(
            "Divergent draws", 0.01,
            "{:.2%} of the draws had divergences, so part of the posterior may be missed.",
            REPARAMETERISE,
        ),
        "stickiness": Threshold(
            "Stickiness", 0.5,
            "Decisions use stale draws: each is correlated with the last by about {:.2f}, so the "
            "agent explores too little.", _MORE_EXACT,
        ),
        "shift": Threshold(
            "Shift", z * _SHIFT_ERROR,
            "Decisions draw a parameter at least {:.1f} standard deviations from where a fresh "
            "reference sampler puts it.", _MORE_EXACT,
        ),
        "misscale": Threshold(
            "Misscale", np.exp(z * _SCALE_ERROR),
            "The spread of a parameter's draws is off by a factor of {:.1f} or more from a fresh "
            "reference sampler's.", _MORE_EXACT,
        ),
    }  # fmt: skip
