"""The settings of MCMC that is right in every round; `ppts.samplers.smc` does the work."""

from dataclasses import dataclass

import numpy as np

from ppts import _checks as check
from ppts.model import CompiledModel
from ppts.samplers.base import Belief, Sampler
from ppts.samplers.smc.belief import ParticleBelief


@dataclass(frozen=True)
class MCMC(Sampler):
    """Hamiltonian Monte Carlo on a weighted population, compiled once and kept warm.

    Parameters
    ----------
    particles : int
        States in the population. More of them hold on to rarer modes, at a cost in proportion.
    pool : bool
        Once a pass over the rows is dear, let a decision that follows new rows use a state as it
        is. That keeps the cost of a round flat. If False, every decision moves its state.
    """

    name = "mcmc"
    costly_draws = True
    particles: int = 64
    pool: bool = True

    def __post_init__(self) -> None:
        check.whole("particles", self.particles, 16, 100_000)
        check.flag("pool", self.pool)

    def describe(self, model: CompiledModel) -> str:
        if not model.differentiable:
            raise ValueError("The model's density has no gradient: use sampler='pymc'.")
        how = f"{self.particles} particles moved by HMC"
        how += " and Metropolis" if len(model.space.supports) else ""
        return how if model.closed_form else f"no closed form is proven; {how}"

    def start(self, model: CompiledModel, rng: np.random.Generator) -> Belief:
        return ParticleBelief(model, rng, self.particles, self.pool)
