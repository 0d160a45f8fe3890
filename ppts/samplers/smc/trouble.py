"""Says what a population's moves have shown to be wrong, in which variables, and the mend."""

from collections.abc import Mapping

import numpy as np

from ppts.kernels.machine import Array
from ppts.samplers.smc import tuning
from ppts.samplers.smc.interweaving import likeliest_funnel
from ppts.samplers.smc.population import Population
from ppts.samplers.smc.state import States


def explain(population: Population, variables: Mapping[str, slice]) -> str | None:
    """Return a warning, if the moves give cause for one; ``variables`` names the coordinates."""
    states, adaptation = population.states, population.kernel.adaptation
    if states.lack_digits():
        return (
            f"The log density is {states.log_density.max():.0e}, where rounding hides its shape, "
            "so the draws may be wrong. Look for a mistyped row, or rescale the outcomes."
        )
    if (rate := adaptation.divergence_rate) > tuning.WARN_DIVERGENCE_RATE:
        problem = (
            f"{rate:.0%} of the sampler's careful moves were divergences, so part of the posterior "
            "may be missed."
        )
        return f"{problem} {_cause(variables, adaptation.divergences, states)}"
    if adaptation.acceptance < tuning.WARN_ACCEPTANCE:
        names = _names(variables, np.arange(states.continuous))
        return (
            f"The sampler's moves of {names} are mostly refused, so its draws may be stale. Look "
            "for a jump in the density or a wrong gradient, or compare with sampler='pymc'."
        )
    return None


def _cause(variables: Mapping[str, slice], divergences: Array, states: States) -> str:
    culprits = np.flatnonzero(divergences >= tuning.CULPRIT_SHARE * divergences.max())
    found = likeliest_funnel(states) if states.continuous <= tuning.MAX_BLAMED_SIZE else None
    if found is None or found.strength < tuning.BLAMED_STRENGTH:
        return (
            f"The density bends too sharply along {_names(variables, culprits)}. Give them tighter "
            "priors, with scales that stay away from zero; if they form a hierarchy, try its "
            "other form, centred or non-centred."
        )
    [followers] = np.nonzero(np.abs(found.correlations) > tuning.FOLLOWER_SHARE * found.strength)
    scale, names = _names(variables, np.array([found.scale])), _names(variables, followers)
    prior, likelihood = (
        np.median(np.abs(part[:, followers]))
        for part in (states.prior_gradient, states.likelihood_gradient)
    )
    if prior > likelihood:
        return (
            f"{scale} sets the prior's width for {names}, which makes a funnel. Write {names} "
            f"non-centred, as standard Normal offsets times {scale}, and other such groups alike."
        )
    return (
        f"The rows pin {names} down to a width that depends on {scale}, which makes a funnel. Give "
        f"{scale} a prior that stays away from its extremes, such as pm.LogNormal(sigma=0.5)."
    )


def _names(variables: Mapping[str, slice], coordinates: Array) -> str:
    return ", ".join(
        repr(name)
        for name, cells in variables.items()
        if ((cells.start <= coordinates) & (coordinates < cells.stop)).any()
    )
