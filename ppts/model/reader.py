"""Reads a `pm.Model` into graphs over explicit inputs, with no tie to the model left."""

import copy
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.moments.means import mean
from pymc.exceptions import UndefinedMomentException
from pymc.logprob.basic import conditional_logp
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Sum
from pytensor.tensor.random.type import RandomType

from ppts.kernels.machine import Array
from ppts.model.columns import Role
from ppts.model.dependence import reads
from ppts.model.graphs import placeholder, plain, substitute, typed_like, unwrap
from ppts.model.indices import trust
from ppts.model.native import GraphFunction, without_c
from ppts.model.precision import widen
from ppts.model.signs import may_be_undefined
from ppts.model.tails import mend_tails
from ppts.model.validity import allow_empty_sum

MAX_PARAMETERS = 1_000_000


@dataclass(frozen=True)
class Free:
    """A free variable.

    ``value`` stands for it on its own scale and ``raw`` where samplers move; ``constrained`` is
    the first in terms of every ``raw``, and ``prior`` its distribution given other ``value``s.
    """

    name: str
    value: Variable
    raw: Variable
    constrained: Variable
    prior: Variable
    rv: Variable
    transform: Any
    start: Array
    order: int

    @property
    def discrete(self) -> bool:
        """Whether it takes whole numbers."""
        return not self.rv.dtype.startswith("float")


@dataclass(frozen=True)
class Term:
    """One factor of a row's likelihood: an observed variable, or a Potential on the rows."""

    name: str
    logp: Variable
    needs: frozenset[str]
    outcome: str | None = None
    rv: Variable | None = None


class ModelGraph:
    """The graphs of a model, in terms of free values and columns.

    Attributes
    ----------
    free : list of Free
        The continuous variables first.
    inputs, roles, held, dtypes : dict
        For each column: its placeholder, its role, the rows it held and their dtype.
    terms : list of Term
        The likelihood, each outcome before those that it feeds.
    single : bool
        Whether the model was built in single precision.
    log_prior : Variable
        In terms of the raw values, with Jacobians and the factors that read no column.
    log_priors : dict
        Each free variable's own part of that.
    prior_has_tails : bool
        Whether it reads the mass of a tail, so that PyMC's own form of it may lose its digits.
    """

    def __init__(self, model: pm.Model, declared: Iterable[tuple[str, Role]]) -> None:
        if not isinstance(model, pm.Model):
            raise ValueError(f"The prior must be a pm.Model, not {type(model).__name__}.")
        self._prefix = f"{model.name}::" if model.name else ""
        self.coords = {name: values for name, values in model.coords.items() if values is not None}
        self.dims = {self.local(name): dims for name, dims in model.named_vars_to_dims.items()}
        observed = self._find_columns(model, declared)
        self._fix_constants(model)
        self._read_free(model)
        self._stand_ins |= {
            rv: typed_like(self.inputs[column], rv) for rv, column in observed.items()
        }
        self._read_terms(model, observed)
        self.deterministics = {self.local(v.name): self._lift(v) for v in model.deterministics}
        per_row = [name for name, graph in self.deterministics.items() if self.along_rows(graph)]
        self.row_dims |= set(map(self._first_dim, per_row)) - {None}
        del self._stand_ins, self._constants

    def local(self, name: str) -> str:
        """Drop the model's own name from a variable's."""
        return name.removeprefix(self._prefix)

    @property
    def values(self) -> list[Variable]:
        """The placeholders of the free variables, on their own scale."""
        return [free.value for free in self.free]

    def columns_read(self, graph: Variable, role: Role | None = None) -> list[str]:
        """Name the columns whose values a graph depends on."""
        found = reads(graph)
        return [n for n, v in self.inputs.items() if v in found and role in (None, self.roles[n])]

    def along_rows(self, graph: Variable) -> bool:
        """Whether a graph changes with the rows, if only in its length."""
        return not set(self.inputs.values()).isdisjoint(ancestors([graph]))

    def expectation(self, name: str) -> Variable:
        """Return a Deterministic, or the mean of an observed variable."""
        name = self.local(name)
        if name in self.deterministics:
            return self.deterministics[name]
        observed = {term.name: term.rv for term in self.terms if term.rv is not None}
        if name not in observed:
            known = [n for n, v in self.deterministics.items() if self.along_rows(v)]
            raise ValueError(
                f"The model has no per-row variable {name!r}; it has {[*known, *observed]}."
            )
        try:
            rv = unwrap(observed[name])
            return substitute([observed[name]], {rv: mean(rv)})[0]
        except (NotImplementedError, UndefinedMomentException) as error:
            raise ValueError(
                f"PyMC knows no mean for {name!r}. Write the expected reward of a row as "
                "pm.Deterministic('reward', ...)."
            ) from error

    def forecast(self, name: str) -> Variable:
        """Return an `expectation` that is known before any outcome is.

        Where the free variables leave it undefined it is minus infinity, which forbids the action.
        """
        expected = self.expectation(name)
        if outcomes := self.columns_read(expected, "outcome"):
            raise ValueError(
                f"{name!r} reads the outcome {outcomes[0]!r}, which is unknown when deciding. "
                "Write its expected value from the parameters, as in price * p."
            )
        if may_be_undefined(expected, self.free):
            return pt.switch(pt.isnan(expected), -np.inf, expected)
        return expected

    def _find_columns(
        self, model: pm.Model, declared: Iterable[tuple[str, Role]]
    ) -> dict[Variable, str]:
        data = {self.local(variable.name): variable for variable in model.data_vars}
        observed = {}
        for rv in model.observed_RVs:
            given = [v for v in reads(model.rvs_to_values[rv]) if v in model.data_vars]
            if given and not _is_plainly(model.rvs_to_values[rv], given[0]):
                raise ValueError(
                    f"{self.local(rv.name)!r} observes an expression. Give observed= a pm.Data "
                    "itself, and transform outcomes before telling them."
                )
            if given:
                observed[rv] = self.local(given[0].name)
        if not observed:
            raise ValueError(
                "The model has no outcome column. Give observed= a pm.Data, as in "
                "observed=pm.Data('y', np.empty(0))."
            )
        self.roles: dict[str, Role] = {}
        self._data: dict[str, Variable] = {}
        for name, role in [*declared, *((name, "outcome") for name in observed.values())]:
            variable = data.get(self.local(str(name)))
            if variable is None or variable.ndim == 0:
                raise ValueError(
                    f"The {role} column {name!r} must be a pm.Data of the model with a row axis, "
                    f"as in pm.Data({name!r}, np.empty(0)). The model has {list(data)}."
                )
            if variable in self._data.values():
                raise ValueError(f"Column {name!r} is used twice, the second time as {role}.")
            self.roles[name], self._data[name] = role, variable  # type: ignore[assignment]
        self.held = {name: np.array(v.get_value()) for name, v in self._data.items()}
        self.dtypes = {name: rows.dtype for name, rows in self.held.items()}
        self.dtypes |= {
            name: np.dtype(rv.dtype) for rv, name in observed.items() if "int" in rv.dtype
        }
        lengths = {name: len(rows) for name, rows in self.held.items()}
        if len(set(lengths.values())) > 1:
            raise ValueError(f"The columns must hold the same number of rows, not {lengths}.")
        self.inputs = {
            name: trust(placeholder(name, (None, *rows.shape[1:])))
            for name, rows in self.held.items()
        }
        self.row_dims = {self._first_dim(v.name) for v in [*self._data.values(), *observed]} - {
            None
        }
        return observed

    def _first_dim(self, name: str) -> Any:
        return next(iter(self.dims.get(self.local(name), ())), None)

    def _fix_constants(self, model: pm.Model) -> None:
        first = next(iter(self.inputs.values()))
        rows = len(next(iter(self.held.values())))
        self._stand_ins = {v: typed_like(self.inputs[name], v) for name, v in self._data.items()}
        self._stand_ins |= {
            model.dim_lengths[dim]: first.shape[0].astype(model.dim_lengths[dim].dtype)
            for dim in self.row_dims
        }
        self._constants: dict[Variable, Variable] = {}
        self.suspects = []
        roots = [*model.basic_RVs, *model.potentials, *model.deterministics]
        roots += [model.rvs_to_values[rv] for rv in model.observed_RVs]
        for variable in ancestors(roots):
            if not isinstance(variable, SharedVariable) or variable in self._stand_ins:
                continue
            if isinstance(variable.type, RandomType):
                self._constants[variable] = copy.deepcopy(variable)
                continue
            value = np.array(variable.get_value())
            self._constants[variable] = typed_like(pt.constant(value, variable.name), variable)
            if variable in model.data_vars and value.shape[:1] == (rows,):
                self.suspects.append(self.local(variable.name))
                # One row would broadcast against any number of them.
                if rows <= 1 or self._first_dim(variable.name) in self.row_dims:
                    raise ValueError(undeclared(self.suspects[-1:]))
        self._stand_ins |= self._constants

    def _read_free(self, model: pm.Model) -> None:
        rvs = sorted(model.free_RVs, key=lambda rv: not rv.dtype.startswith("float"))
        if not rvs:
            raise ValueError("The model has no free variable, so there is nothing to learn.")
        rowwise = self._stand_ins.keys() - self._constants.keys()
        for rv in rvs:
            if rowwise.intersection(ancestors([rv])) or self._first_dim(rv.name) in self.row_dims:
                raise ValueError(
                    f"Free variable {self.local(rv.name)!r} depends on the rows, so its prior or "
                    "its size would change as they arrive. Give it a fixed prior and size, or "
                    "integrate a per-row variable out (pm.Mixture, pm.NegativeBinomial)."
                )
        fixed = substitute(rvs, self._constants)
        # A length that is not known yet counts once the start has been made.
        _check_count(sum(math.prod(filter(None, rv.type.shape)) for rv in fixed))
        with without_c():
            start = model.initial_point(random_seed=0)
        _check_count(sum(np.size(value) for value in start.values()))
        originals = [model.rvs_to_values[rv] for rv in rvs]
        starts = [np.asarray(start[v.name], dtype=float) for v in originals]
        raws = [
            placeholder(f"raw {v.name}", point.shape)
            for v, point in zip(originals, starts, strict=True)
        ]
        self._raw = {v: typed_like(raw, v) for v, raw in zip(originals, raws, strict=True)}
        self.single = any(rv.dtype == "float32" for rv in model.basic_RVs)
        graphs = substitute(model.replace_rvs_by_values(rvs), self._constants | self._raw)
        constrained = [self._plain(graph, raws).astype("float64") for graph in graphs]
        values = [
            placeholder(self.local(rv.name), point.shape)
            for rv, point in zip(rvs, GraphFunction(raws, constrained)(*starts), strict=True)
        ]
        self._stand_ins |= {rv: typed_like(v, rv) for rv, v in zip(rvs, values, strict=True)}
        self.factors = [v for v in model.potentials if rowwise.isdisjoint(ancestors([v]))]
        self.factors += [
            rv for rv in model.observed_RVs
            if rowwise.isdisjoint(ancestors([rv, model.rvs_to_values[rv]]))
        ]  # fmt: skip
        logps = model.logp([*model.free_RVs, *self.factors], sum=False)
        logps = substitute([logp.sum() for logp in logps], self._constants | self._raw)
        logps = [self._plain(logp, raws) for logp in logps]
        mended = [mend_tails(logp) for logp in logps]
        self.log_prior, self.prior_has_tails = pt.sum(mended), mended != logps
        names = [self.local(rv.name) for rv in model.free_RVs]
        self.log_priors = dict(zip(names, mended, strict=False))
        self.free = [
            Free(
                name=values[i].name,
                value=values[i],
                raw=raws[i],
                constrained=constrained[i],
                prior=self._open(rv, values),
                rv=fixed[i],
                transform=model.rvs_to_transforms[rv],
                start=starts[i],
                order=model.free_RVs.index(rv),
            )
            for i, rv in enumerate(rvs)
        ]

    def _read_terms(self, model: pm.Model, observed: Mapping[Variable, str]) -> None:
        stand_ins = {rv: rv.type() for rv in model.basic_RVs}
        logps = conditional_logp(stand_ins)
        for rv in model.observed_RVs:
            if rv in self.factors:
                self._stand_ins[rv] = substitute([model.rvs_to_values[rv]], self._constants)[0]
            elif rv not in observed:
                raise ValueError(
                    f"{self.local(rv.name)!r} runs along the rows but observes a fixed array. "
                    "Give observed= a pm.Data."
                )
        self._stand_ins |= {stand_in: self._stand_ins[rv] for rv, stand_in in stand_ins.items()}
        logps = {rv: self._lift(logps[stand_ins[rv]]) for rv in model.observed_RVs}
        logps |= {potential: self._lift(potential) for potential in model.potentials}
        logps = {variable: mend_tails(logp) for variable, logp in logps.items()}
        self.factors = [logps.pop(factor) for factor in self.factors]
        terms = []
        for variable, logp in logps.items():
            inner = unwrap(logp)
            if logp.ndim == 0 and inner.owner and isinstance(inner.owner.op, Sum):
                logp = inner.owner.inputs[0]
            rv = self._open(variable, self.values) if variable in observed else None
            if rv is not None:
                logp = allow_empty_sum(logp, rv, self.inputs[observed[variable]], self.columns_read)
            needs = frozenset(self.columns_read(logp, "outcome"))
            terms.append(Term(self.local(variable.name), logp, needs, observed.get(variable), rv))
        self.terms = _feeders_first(terms)

    def _lift(self, variable: Variable) -> Variable:
        """Express a model's variable in terms of free values and columns."""
        return self._plain(substitute([variable], self._stand_ins)[0], self.values)

    def _open(self, rv: Variable, values: list[Variable]) -> Variable:
        """Express a random variable's distribution in terms of free values and columns."""
        others = {old: new for old, new in self._stand_ins.items() if old is not rv}
        return self._plain(substitute([rv], others)[0], values)

    def _plain(self, graph: Variable, values: list[Variable]) -> Variable:
        graph = plain(graph, self.row_dims)
        return widen(graph, values) if self.single else graph


def undeclared(names: Sequence[str]) -> str:
    """Explain that some data run along the rows without being columns."""
    return (
        f"pm.Data {', '.join(map(repr, names))} runs along the rows but is not declared. "
        "Name it in actions=, context= or exposure=."
    )


def sizes(variables: Iterable[Variable]) -> list[int]:
    """Count the numbers in each variable of fixed shape."""
    return [math.prod(variable.type.shape) for variable in variables]


def _check_count(parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise ValueError(
            f"The model has {parameters:,} free parameters; the limit is {MAX_PARAMETERS:,}."
        )


def _is_plainly(value: Variable, data: Variable) -> bool:
    return value is data or unwrap(plain(value)) is data


def _feeders_first(terms: list[Term]) -> list[Term]:
    ordered: list[Term] = []
    while terms:
        known = {term.outcome for term in ordered}
        ready = [term for term in terms if term.needs - {term.outcome} <= known]
        if not ready:
            names = [term.name for term in terms]
            raise ValueError(f"{names} each read the other's outcome. Let one come first.")
        ordered += ready
        terms = [term for term in terms if all(term is not other for other in ready)]
    return ordered
