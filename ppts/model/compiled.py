"""Everything that agents and samplers need of a model, each piece compiled on first use."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import chain
from typing import Any

import numpy as np
import pymc as pm
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable

from ppts.kernels.machine import Array
from ppts.model.blocks import Blocks, find_blocks
from ppts.model.columns import Role
from ppts.model.conjugate import Arms, FiniteStates, Regression, closed_form
from ppts.model.contract import check_not_random, check_rows_independent, computable, trial_rows
from ppts.model.fingerprint import digest
from ppts.model.gather import gather_first
from ppts.model.gradient import with_gradient
from ppts.model.graphs import holds_nan, substitute
from ppts.model.immutable import Immutable
from ppts.model.indices import from_the_start, require
from ppts.model.landing import check_labels_land
from ppts.model.layout import lay_out
from ppts.model.limits import find_limits
from ppts.model.native import GraphFunction, Native, cause
from ppts.model.outcomes import Drawer, PlainOutcome, is_playable, is_valid
from ppts.model.plates import find_plates
from ppts.model.predictor import Predictor
from ppts.model.reader import ModelGraph
from ppts.model.rows import RowFormat
from ppts.model.space import Draw, Space
from ppts.model.violation import Violation

# With more parameters than this, computing every level to read a few would outweigh a round.
_LARGE = 20_000


class CompiledModel(Immutable):
    """A model as functions of flat points and tables of rows. It never changes.

    Parameters
    ----------
    model : pm.Model
    declared : sequence of (name, role)
        The action, context and exposure columns.
    labels : mapping
        The labels given for each labelled column.
    examples : mapping
        Some values that users may give each column, with which to try the model.
    reward : str or None
        The variable to maximise.

    Attributes
    ----------
    columns : dict of Column
    rows : RowFormat
    space : Space
    reward : Native
        From a point and a table to each row's expected reward.
    draw : callable
        Lets a point be read by variable name.
    """

    _outlives_a_task = True

    def __init__(
        self,
        model: pm.Model,
        declared: Sequence[tuple[str, Role]],
        labels: Mapping[str, Any],
        examples: Mapping[str, Any],
        reward: str | None,
    ) -> None:
        super().__init__()
        self.graph = graph = ModelGraph(model, declared)
        self.space = Space(graph)
        self._layout = {
            f.name: (self.space.slices[f.name], f.value.type.shape, f.discrete) for f in graph.free
        }
        self.draw = partial(Draw, self._layout)
        self.reward_name, self._reward = _choose_reward(graph, reward)
        self.valid_point = self._find_valid_point()
        outputs = {term.name: term.logp for term in graph.terms}
        outputs[f"the expected {self.reward_name}"] = self._reward
        check_not_random(outputs | {"the prior": graph.log_prior})
        point = self.space.split(self.valid_point)
        every = [*outputs.values(), *graph.deterministics.values()]
        limits = find_limits(graph, every, point)
        self.columns = lay_out(graph, labels, examples, limits, every)
        self.rows = RowFormat(graph, self.columns, limits, self.space, self.valid_point)
        self._inputs = [*graph.values, *graph.inputs.values()]
        self.space.extremes()
        self.rows.ranges.check_free()
        rows = trial_rows(graph, self.rows, examples, np.random.default_rng(0))
        self._probe = self._with_outcomes(computable(graph, self.rows, every, point, rows))
        check_rows_independent(graph, outputs, point, self.rows.unpack(self._probe))
        densities = list(outputs.values())
        check_labels_land(graph, self.rows, examples, limits, densities, point, self._probe[0])
        self._check_reward()
        self.reward = self.native_reward(self._reward)
        self._playable: dict[frozenset[str], GraphFunction] = {}
        self._variables: dict[str, tuple[Native, tuple[int, ...]]] = {}

    def native(self, outputs: Sequence[Variable]) -> Native:
        """Compile outputs of the free values and the columns."""
        if self.space.size > _LARGE:
            outputs = [gather_first(output, (), self.graph)[0] for output in outputs]
        return Native(self.graph.values, self.rows.inputs, outputs)

    def native_reward(self, reward: Variable) -> Native:
        """Compile a value for each row, which is -inf where a point puts an index out of range."""
        values, columns = self.graph.values, self.rows.inputs
        checked = require(reward, from_the_start(reward, values, columns))
        return Native(values, columns, [checked], forbids=bool(self.rows.ranges.varying))

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the prior, the likelihood and the reward."""
        return digest([self.graph.log_prior, self._reward, *(t.logp for t in self.graph.terms)])

    @cached_property
    def closed_form(self) -> Arms | Regression | FiniteStates | None:
        """The closed form of the posterior, where the graph proves one."""
        return closed_form(self.graph, self.space, self.rows.inputs)

    @cached_property
    def multilevel(self) -> Predictor | None:
        """The model as levels under shared variables, where the graph proves that it is one."""
        found = find_plates(self.graph, self.space)
        return Predictor(found, self.graph, self.space, self.rows, self._reward) if found else None

    @cached_property
    def blocks(self) -> Blocks | None:
        """The model as blocks that share no variable, where the graph proves that it is so."""
        return find_blocks(self.graph, self.space, self.rows)

    @cached_property
    def differentiable(self) -> bool:
        """Whether PyTensor can take the gradient of the density."""
        try:
            return bool(self.log_prior and self.log_likelihood)
        except (NotImplementedError, NullTypeGradError):
            return False

    @cached_property
    def log_prior(self) -> Native:
        """From a raw point to the log prior and its gradient in the continuous coordinates."""
        return self._with_gradient(self.graph.log_prior, {})

    @cached_property
    def log_likelihood(self) -> Native:
        """The same for the weighted log likelihood of a table."""
        constrained = {free.value: free.constrained for free in self.graph.free}
        [total] = substitute([self.rows.log_likelihood], constrained)
        return self._with_gradient(total, self.rows.inputs)

    @cached_property
    def row_log_likelihood(self) -> Native:
        """From a point and a table to each row's log likelihood, summed over its outcomes."""
        return self.native([self.rows.row_log_likelihood])

    @cached_property
    def scattered(self) -> Array:
        """Points of the prior, from its bulk to far out in its tails."""
        # Not the start, whose round numbers can give a density that no point near it gives.
        *raws, _ = self.space.candidates(np.random.default_rng(0), 20)
        return np.array([self.valid_point, *self.space.possible(raws)])

    @cached_property
    def violation(self) -> Violation:
        """How far a raw point is from giving some rows a density."""
        return Violation(self.graph, self.space, self.rows)

    def variable(self, name: str) -> tuple[Native, tuple[int, ...]]:
        """Compile a Deterministic or an observed mean; also give its shape, less any row axis."""
        if name not in self._variables:
            output = self._reward if name == self.reward_name else self.graph.expectation(name)
            shape = self.interpret(output, self.valid_point, self._probe).shape
            if self.graph.along_rows(output):
                point, columns = self.space.split(self.valid_point), self.rows.unpack(self._probe)
                check_rows_independent(self.graph, {name: output}, point, columns)
                shape = shape[1:]
            native = self.reward if name == self.reward_name else self.native([output])
            self._variables[name] = native, shape
        return self._variables[name]

    def interpret(self, output: Variable, point: Array, rows: Array) -> Array:
        """Evaluate a graph once, without compiling it."""
        function = GraphFunction(self._inputs, [output])
        return function(*self.space.split(point), *self.rows.unpack(rows))[0]

    def explain(self, name: str, point: Array, rows: Array) -> None:
        """Raise what made compiled code give NaN for a variable, if that was an exception."""
        self.rows.ranges.check_at(point, rows)
        try:
            self.interpret(self.graph.expectation(name), point, rows)
        except Exception as error:
            raise ValueError(f"{name!r} fails with {cause(error)}.") from error

    def simulate(self, point: Array, rows: Array, rng: np.random.Generator) -> None:
        """Fill the outcome columns of flat rows with draws, each feeding the next.

        They are NaN where the point gives them no distribution.
        """
        values, possible = self.space.split(point), True
        for cells, drawer in self.simulators:
            drawn = drawer([*values, *self.rows.unpack(rows)], rng) if possible else None
            possible = drawn is not None
            rows[:, cells] = np.nan if drawn is None else drawn.reshape(len(rows), -1)

    @cached_property
    def plain_outcome(self) -> PlainOutcome | None:
        """A quicker `simulate` for one row, where the only outcome suits it."""
        term, *others = self.graph.terms
        suits = not others and PlainOutcome.suits(term.rv)
        return PlainOutcome(term.rv, is_valid(self.graph, term), self.native) if suits else None

    def playable(self, unknown: frozenset[str]) -> GraphFunction:
        """From free values and columns, some unknown, to whether they can be simulated."""
        if unknown not in self._playable:
            valid = is_playable(self.graph, self.graph.expectation(self.reward_name), unknown)
            self._playable[unknown] = GraphFunction(self._inputs, [valid])
        return self._playable[unknown]

    def check_can_simulate(self) -> None:
        """Refuse a model whose likelihood is more than draws of its outcomes."""
        for term in self.graph.terms:
            if term.rv is None or term.outcome in self.graph.columns_read(term.rv):
                raise ValueError(
                    f"The model cannot draw its own outcomes: {term.name!r} is a Potential on the "
                    "rows or reads its own outcome. Give simulate an environment."
                )
            if isinstance(error := self._trial_failures.get(term.name), NotImplementedError):
                raise ValueError(
                    f"The model cannot draw its own outcomes: {term.name!r} fails with "
                    f"{cause(error)}. Give a CustomDist dist= or random=, or give simulate an "
                    "environment."
                ) from error

    @cached_property
    def simulators(self) -> list[tuple[slice, Drawer]]:
        """Each outcome's cells, and the compiled function that draws them."""
        return [
            (self.columns[term.outcome].cells, Drawer(self.graph, term, compiled=True))
            for term in self.graph.terms
            if term.outcome is not None
        ]

    def _with_gradient(self, logp: Variable, columns: Mapping[Variable, int]) -> Native:
        moving = [free.raw for free in self.graph.free if not free.discrete]
        return Native(self.space.raws, columns, with_gradient(logp, moving))

    def _find_valid_point(self) -> Array:
        rng = np.random.default_rng(0)
        # Off the initial point, where zero coefficients would hide what they multiply.
        near = self.space.start.copy()
        near[: self.space.continuous] += rng.uniform(0.1, 0.5, self.space.continuous)
        for point in self.space.possible(chain([near], self.space.candidates(rng))):
            return point
        raise ValueError(
            f"The prior has no finite density at any point tried, over {list(self._layout)}. "
            + (
                self.space.broken_requirement(near)
                or "Check that Potentials leave some values possible; give initval= if only a "
                "narrow region is."
            )
        )

    def _with_outcomes(self, rows: Array) -> Array:
        """Draw the outcomes of trial rows, keeping the guess for any that cannot be drawn."""
        rng, values = np.random.default_rng(0), self.space.split(self.valid_point)
        self._trial_failures: dict[str, Exception] = {}
        for term in self.graph.terms:
            if term.outcome is None:
                continue
            try:
                drawn = Drawer(self.graph, term).unchecked(
                    *values, *self.rows.unpack(rows), rng=rng
                )
            except Exception as error:
                # Deciding needs no draws, so only a simulation reports this.
                self._trial_failures[term.name] = error
                continue
            cells = rows[:, self.columns[term.outcome].cells]
            if drawn[0].size == cells.size and np.isfinite(drawn[0]).all():
                cells[:] = drawn[0].reshape(cells.shape)
        return rows

    def _check_reward(self) -> None:
        if self._reward.ndim != 1:
            raise ValueError(
                f"The reward {self.reward_name!r} must be one number for each row. Reduce it to "
                "one in pm.Deterministic('reward', ...)."
            )
        expected = self.graph.expectation(self.reward_name)
        undefined = np.isnan(self.interpret(expected, self.valid_point, self._probe)).all()
        if undefined and holds_nan(expected):
            raise ValueError(
                f"The reward {self.reward_name!r} is NaN for every row tried. If a basis such as "
                "HSGP was placed from empty columns, build it on a fixed grid or domain instead."
            )


def _choose_reward(graph: ModelGraph, name: str | None) -> tuple[str, Variable]:
    observed = [term.name for term in graph.terms if term.outcome is not None]
    if name is None and "reward" not in (*graph.deterministics, *observed) and len(observed) > 1:
        raise ValueError(
            f"The model observes {observed}: say what to maximise with reward=, or with "
            "pm.Deterministic('reward', ...)."
        )
    if name is None:
        name = "reward" if "reward" in (*graph.deterministics, *observed) else observed[0]
    return graph.local(name), graph.forecast(name)
