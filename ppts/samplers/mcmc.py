"""The settings of MCMC that is right in every round, and its choice of a structure to follow."""

from dataclasses import dataclass

import numpy as np

from ppts import _checks as check
from ppts.model import CompiledModel
from ppts.model.blocks import Blocks
from ppts.model.predictor import Predictor
from ppts.samplers.base import Belief, Sampler
from ppts.samplers.multilevel import Chain
from ppts.samplers.smc.belief import ParticleBelief
from ppts.samplers.smc.blocks import BlockBelief

# Up to this many parameters, particles are the quicker to compile and to move.
SMALL = 64
# The particles' preconditioner is a dense matrix.
MAX_UNSTRUCTURED = 20_000
# A population costs a round some microseconds. With more, a multilevel chain is the quicker.
FEW_BLOCKS = 20


@dataclass(frozen=True)
class MCMC(Sampler):
    """Hamiltonian Monte Carlo on a weighted population, compiled once and kept warm.

    A proven multilevel model of more than 64 parameters gets one chain that follows its structure.
    Blocks that share no variable get a population each.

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
        if blocks := blocks_of(model):
            return f"{blocks}, each with {self.particles} particles"
        if predictor := structure_of(model):
            return f"multilevel: {predictor}"
        if model.space.raw_size > MAX_UNSTRUCTURED:
            raise ValueError(
                f"The model has {model.space.raw_size:,} free parameters and no proven multilevel "
                f"structure, for which MCMC's limit is {MAX_UNSTRUCTURED:,}. Write it as Normal "
                "effects that the columns index, in one linear predictor, or use sampler='advi'."
            )
        if not model.differentiable:
            raise ValueError("The model's density has no gradient: use sampler='pymc'.")
        how = f"{self.particles} particles moved by HMC"
        how += " and Metropolis" if len(model.space.supports) else ""
        return how if model.closed_form else f"no closed form is proven; {how}"

    def start(self, model: CompiledModel, rng: np.random.Generator) -> Belief:
        if blocks := blocks_of(model):
            return BlockBelief(model, blocks, rng, self.particles, self.pool)
        if predictor := structure_of(model):
            return Chain(model, predictor, rng, self.pool)
        return ParticleBelief(model, rng, self.particles, self.pool)


def blocks_of(model: CompiledModel) -> Blocks | None:
    """Return the separate blocks that MCMC will give a population each, if any."""
    space = model.space
    # One population is quicker for a few arms, unless a second variable may give each a funnel.
    if space.raw_size <= SMALL and (len(space.free) == 1 or _is_log_concave(model)):
        return None
    if space.raw_size > MAX_UNSTRUCTURED:
        return None
    blocks = model.blocks
    many = blocks and len(blocks) > FEW_BLOCKS and space.raw_size > SMALL
    return None if many and _is_log_concave(model) else blocks


def _is_log_concave(model: CompiledModel) -> bool:
    return bool(model.multilevel and not model.multilevel.shared.raws)


def structure_of(model: CompiledModel) -> Predictor | None:
    """Return the structure by which MCMC will sample a model, if any."""
    return model.multilevel if model.space.raw_size > SMALL else None
