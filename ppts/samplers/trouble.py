"""Says what a population's moves have shown to be wrong, in which variables, and the mend."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.model.space import Space
from ppts.samplers.funnel import likeliest_funnel
from ppts.samplers.mover import Mover

_DIVERGENCE_RATE = 0.01
_LEAST_ACCEPTANCE = 0.3
_FUNNEL = 0.5
_LARGEST_SEARCH = 2000


def explain(space: Space, mover: Mover, states: Array) -> str | None:
    """Return a warning, if the moves give cause for one."""
    layout = mover.layout
    if layout.lacks_digits(states):
        return (
            f"The log density is {layout.logps(states).max():.0e}, where rounding hides its shape, "
            "so the draws may be wrong. Look for a mistyped row, or rescale the outcomes."
        )
    if mover.divergence_rate > _DIVERGENCE_RATE:
        problem = (
            f"{mover.divergence_rate:.0%} of the sampler's careful moves were divergences, so part "
            "of the posterior may be missed."
        )
        return f"{problem} {_cause(space, mover, states)}"
    if mover.acceptance < _LEAST_ACCEPTANCE:
        names = _names(space, np.arange(layout.moving))
        return (
            f"The sampler's moves of {names} are mostly refused, so its draws may be stale. Look "
            "for a jump in the density or a wrong gradient, or compare with sampler='pymc'."
        )
    return None


def _cause(space: Space, mover: Mover, states: Array) -> str:
    layout, counts = mover.layout, mover.divergences
    culprits = np.flatnonzero(counts >= counts.max() / 4)
    found = likeliest_funnel(layout, states) if layout.moving <= _LARGEST_SEARCH else None
    if found is None or found.strength < _FUNNEL:
        return (
            f"The density bends too sharply along {_names(space, culprits)}. Give them tighter "
            "priors, with scales that stay away from zero; if they form a hierarchy, try its "
            "other form, centred or non-centred."
        )
    [followers] = np.nonzero(np.abs(found.correlations) > 0.8 * found.strength)
    scale, names = _names(space, np.array([found.scale])), _names(space, followers)
    prior, likelihood = (
        np.median(np.abs(part[:, followers])) for part in layout.gradient_parts(states)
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


def _names(space: Space, coordinates: Array) -> str:
    return ", ".join(
        repr(name)
        for name, cells in space.raw_slices.items()
        if ((cells.start <= coordinates) & (coordinates < cells.stop)).any()
    )
