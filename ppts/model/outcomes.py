"""Draws outcomes at a point: any of them, or in microseconds one from a plain distribution."""

from collections.abc import Callable, Sequence, Set
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import BernoulliRV
from pytensor.tensor.random.op import RandomVariable

from ppts.kernels.machine import Array
from ppts.model.dependence import reads
from ppts.model.graphs import generators
from ppts.model.native import GraphFunction, Native
from ppts.model.reader import ModelGraph, Term
from ppts.model.signs import may_be_undefined
from ppts.model.truncation import drawing
from ppts.model.validity import all_of, requirements


def needs_of(graph: ModelGraph, term: Term) -> list[tuple[str, Variable]]:
    """List what a term asks of its parameters, whatever its own outcome is."""
    needs = requirements(term.logp, term.rv)
    return [need for need in needs if term.outcome not in graph.columns_read(need[1])]


def is_valid(graph: ModelGraph, term: Term) -> Variable:
    """Return whether an observed variable has a distribution on every row."""
    return all_of([condition for _, condition in needs_of(graph, term)])


def is_playable(graph: ModelGraph, reward: Variable, unknown: Set[str]) -> Variable:
    """Return whether every row has outcomes and a reward, as far as the known columns tell."""
    conditions = [condition for term in graph.terms for _, condition in needs_of(graph, term)]
    if may_be_undefined(reward, graph.free):
        conditions.append(~pt.isnan(reward).any())
    known = (each for each in conditions if unknown.isdisjoint(graph.columns_read(each)))
    return all_of([each for each in known if not reads(each).isdisjoint(graph.values)])


class Drawer:
    """Draws an observed variable from the free values and the columns."""

    def __init__(self, graph: ModelGraph, term: Term, compiled: bool = False) -> None:
        inputs = [*graph.values, *graph.inputs.values()]
        self.unchecked = drawing(inputs, [term.rv], compiled)
        self._valid = GraphFunction(inputs, [is_valid(graph, term)])

    def __call__(self, inputs: list[Array], rng: np.random.Generator) -> Array | None:
        """Return a draw for each row, or None if some row has no distribution."""
        return self.unchecked(*inputs, rng=rng)[0] if self._valid(*inputs)[0] else None


class PlainOutcome:
    """Compiled parameters and a NumPy draw: numba takes far longer to accept a generator.

    Where ``valid`` is false there is no distribution to draw from.
    """

    def __init__(
        self, rv: Variable, valid: Variable, native: Callable[[Sequence[Variable]], Native]
    ) -> None:
        self._op = rv.owner.op
        parameters = self._op.dist_params(rv.owner)
        self._casts = [float if "float" in each.dtype else int for each in parameters]
        self._parameters = native([valid, *parameters])

    @staticmethod
    def suits(rv: Variable) -> bool:
        """Whether an observed variable is one number a row, with numbers for parameters."""
        op = rv.owner.op
        return (
            isinstance(op, RandomVariable)
            and rv.ndim == 1
            and not (op.ndim_supp or any(op.ndims_params))
            and bool(op.ndims_params)
            and not generators(op.dist_params(rv.owner))
        )

    def __call__(self, point: Array, row: Array, rng: np.random.Generator) -> Any:
        """Draw the row's outcome, or return NaN if the point gives it no distribution."""
        [[valid, *values]] = self._parameters(point[None], 1 + len(self._casts), row).tolist()
        if valid != 1:
            return np.nan
        if isinstance(self._op, BernoulliRV):  # PyTensor would go through scipy.stats.
            return int(rng.random() < values[0])
        parameters = [np.asarray(cast(v)) for cast, v in zip(self._casts, values, strict=True)]
        return np.asarray(self._op.rng_fn(rng, *parameters, None)).item()

    def at_each(self, points: Array, row: Array, rng: np.random.Generator) -> Array:
        """Draw the row's outcome once at each of many points.

        A point that gives it no distribution is replaced by one that does.
        """
        values = self._parameters(points, 1 + len(self._casts), row)
        if not (valid := values[:, 0] == 1).any():
            return np.full(len(points), np.nan)
        if not valid.all():
            values[~valid] = rng.choice(values[valid], len(points) - valid.sum())
        values = values.T[1:]
        if isinstance(self._op, BernoulliRV):
            return rng.random(len(points)) < values[0]
        parameters = [each.astype(cast) for cast, each in zip(self._casts, values, strict=True)]
        return self._op.rng_fn(rng, *parameters, (len(points),))
