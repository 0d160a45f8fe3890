"""Which values a free variable can take, read from its distribution."""

from collections.abc import Callable, Mapping

import numpy as np
from pymc.distributions.censored import CensoredRV
from pymc.distributions.distribution import DiracDeltaRV
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.truncated import TruncatedRV
from pytensor.graph.basic import Variable

from ppts.kernels.machine import Array
from ppts.model.dependence import reads
from ppts.model.graphs import generators, law, scalar_name, unwrap

type Ends = tuple[Array | float, Array | float]


class Supports:
    """Finds a least and a greatest value for discrete variables, infinite where none is known.

    Parameters
    ----------
    priors : mapping
        Each free value, and its distribution.
    evaluate : callable
        Computes an expression that reads no free value.
    """

    def __init__(
        self, priors: Mapping[Variable, Variable], evaluate: Callable[[Variable], Array]
    ) -> None:
        self._priors, self._evaluate = priors, evaluate

    def ends(self, variable: Variable) -> Ends:
        """Return bounds that broadcast against a random variable or an expression."""
        inner = unwrap(variable)
        if inner is not variable and not self._is_fixed(variable):
            low, high = self.ends(inner)
            return np.floor(np.min(low)), np.ceil(np.max(high))
        if variable in self._priors:
            return self.ends(self._priors[variable])
        if self._is_fixed(variable):
            return (value := np.asarray(self._evaluate(variable), float)), value
        op, inputs = variable.owner.op, variable.owner.inputs
        if isinstance(op, TruncatedRV):
            base = op.base_rv_op.make_node(*inputs[:-2]).default_output()
            return self._clipped(base, *inputs[-2:])
        if isinstance(op, CensoredRV):
            return self._clipped(*inputs)
        if isinstance(op, _BaseMixtureRV):
            lows, highs = zip(*map(self.ends, inputs[2:]), strict=True)
            return min(map(np.min, lows)), max(map(np.max, highs))
        if scalar_name(variable) == "Add":
            lows, highs = zip(*map(self.ends, inputs), strict=True)
            return sum(lows), sum(highs)
        return self._of_law(*law(variable))

    def _of_law(self, name: str, parameters: list[Variable]) -> Ends:
        match name:
            case "bernoulli":
                return 0, 1
            case "categorical":
                return 0, self.ends(parameters[0].shape[-1])[1] - 1
            case "binomial" | "beta_binomial":
                return 0, self.ends(parameters[0])[1]
            case "multinomial" | "dirichlet_multinomial":
                return 0, np.expand_dims(self.ends(parameters[0])[1], -1)
            case "hypergeometric":
                good, bad, drawn = map(self.ends, parameters)
                return np.maximum(drawn[0] - bad[1], 0), np.minimum(good[1], drawn[1])
            case "discrete_uniform":
                return self.ends(parameters[0])[0], self.ends(parameters[1])[1]
            case "diracdelta":
                return self.ends(parameters[0])
            case "poisson" | "negative_binomial" | "discrete_weibull":
                return 0, np.inf
            case "geometric":
                return 1, np.inf
        return -np.inf, np.inf

    def _clipped(self, base: Variable, lower: Variable, upper: Variable) -> Ends:
        (low, high), below, above = map(self.ends, (base, lower, upper))
        return (
            np.floor(np.clip(low, below[0], above[0])),
            np.ceil(np.clip(high, below[1], above[1])),
        )

    def _is_fixed(self, variable: Variable) -> bool:
        found = reads(variable)
        return found.isdisjoint(self._priors) and found.isdisjoint(generators([variable]))


def check_no_atoms(name: str, rv: Variable) -> None:
    """Refuse a continuous prior that gives some single value a chance of its own."""
    node = unwrap(rv).owner
    if node and isinstance(node.op, _BaseMixtureRV):
        for component in node.inputs[2:]:
            check_no_atoms(name, component)
    elif node and isinstance(node.op, CensoredRV | DiracDeltaRV):
        mend = (
            "Make the uncensored variable free, and clip it in a pm.Deterministic."
            if isinstance(node.op, CensoredRV)
            else "Use a constant, or a pm.Bernoulli indicator times a continuous variable."
        )
        raise ValueError(
            f"Free variable {name!r} is continuous but has a point mass, on which no sampler of "
            f"densities can land. {mend}"
        )
