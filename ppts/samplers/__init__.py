"""Algorithms that draw from a posterior as rows arrive."""

from ppts.model import CompiledModel
from ppts.samplers.approximate import ADVI, FullRankADVI, Laplace
from ppts.samplers.base import Belief, Sampler, SamplerWarning, Stats
from ppts.samplers.exact import Exact
from ppts.samplers.mcmc import MCMC, structure_of
from ppts.samplers.reference import PyMC

__all__ = [
    "ADVI",
    "MCMC",
    "Belief",
    "Exact",
    "FullRankADVI",
    "Laplace",
    "PyMC",
    "Sampler",
    "SamplerWarning",
    "Stats",
    "choose",
]

_NAMED: dict[str, Sampler] = {
    sampler.name: sampler
    for sampler in (Exact(), MCMC(), ADVI(), FullRankADVI(), Laplace(), PyMC())
}


def choose(sampler: str | Sampler, model: CompiledModel) -> Sampler:
    """Turn a name into a sampler; ``"auto"`` picks the fastest whose draws are right."""
    if isinstance(sampler, Sampler):
        return sampler
    if sampler == "auto":
        if model.closed_form:
            return _NAMED["exact"]
        return _NAMED["mcmc" if structure_of(model) or model.differentiable else "pymc"]
    if not isinstance(sampler, str) or sampler not in _NAMED:
        raise ValueError(
            f"sampler={sampler!r} is unknown. Choose from {['auto', *_NAMED]}, or give an object "
            "such as ppts.samplers.MCMC(pool=False)."
        )
    return _NAMED[sampler]
