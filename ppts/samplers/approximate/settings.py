"""The three approximations as samplers."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from ppts._checks import flag
from ppts.model import CompiledModel
from ppts.samplers.approximate import design
from ppts.samplers.approximate.belief import Approximation
from ppts.samplers.approximate.cut import MAX_DENSE
from ppts.samplers.base import Belief, Sampler


@dataclass(frozen=True)
class _Approximate(Sampler):
    approximate = True
    summary: ClassVar[str]
    diagonal: ClassVar[bool] = False
    fold: bool = True
    check: bool = True

    def __post_init__(self) -> None:
        flag("fold", self.fold)
        flag("check", self.check)

    @abstractmethod
    def _design(self, size: int) -> design.Design: ...

    def describe(self, model: CompiledModel) -> str:
        space = model.space
        if discrete := [free.name for free in space.free if free.discrete]:
            raise ValueError(
                f"sampler={self.name!r} cannot fit the discrete variable {discrete[0]!r}. Sum it "
                "out of the model, or use sampler='mcmc'."
            )
        if not model.differentiable:
            raise ValueError("The model's density has no gradient: use sampler='pymc'.")
        if space.raw_size > MAX_DENSE and not self.diagonal:
            raise ValueError(
                f"sampler={self.name!r} takes at most {MAX_DENSE:,} parameters, not "
                f"{space.raw_size:,}. Use sampler='advi'."
            )
        return f"approximate; {self.summary}"

    def start(self, model: CompiledModel, rng: np.random.Generator) -> Belief:
        chosen = self._design(model.space.raw_size)
        return Approximation(model, rng, chosen, self.diagonal, self.fold, self.check)


class ADVI(_Approximate):
    """The independent Normals with the highest evidence lower bound (mean-field).

    It is the cheapest with many parameters, and too sure of itself where they are correlated.

    Parameters
    ----------
    fold : bool
        Fold a new row into the last fit unless the fit has moved too far for that, which keeps
        the cost of a round flat. If False, every change is followed by a full fit.
    check : bool
        Check the fit each time that the rows have quadrupled, and warn once if it fails.
    """

    name = "advi"
    summary = "independent Normals that maximise the ELBO"
    diagonal = True

    def _design(self, size: int) -> design.Design:
        return design.grouped(size)


class FullRankADVI(_Approximate):
    """The multivariate Normal with the highest evidence lower bound.

    Parameters
    ----------
    fold, check : bool
        As in `ADVI`.
    """

    name = "fullrank_advi"
    summary = "the multivariate Normal that maximises the ELBO"

    def _design(self, size: int) -> design.Design:
        return design.balanced(size)


class Laplace(_Approximate):
    """The multivariate Normal with the posterior's mode and curvature, once unconstrained.

    Parameters
    ----------
    fold, check : bool
        As in `ADVI`.
    """

    name = "laplace"
    summary = "a multivariate Normal at the mode"

    def _design(self, size: int) -> design.Design:
        return design.stencil(size)
