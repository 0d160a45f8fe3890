"""Recognises the models whose posterior has a closed form, and reads off their numbers."""

import itertools
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from scipy.linalg import block_diag, solve_triangular

from ppts.kernels.machine import Array
from ppts.model.graphs import law, substitute
from ppts.model.native import GraphFunction, Native
from ppts.model.reader import Free, ModelGraph
from ppts.model.space import Space
from ppts.model.structure import Dependence

_MAX_COEFFICIENTS = 4096
_MAX_STATES = 20_000
_FAMILIES = {"bernoulli": "beta", "binomial": "beta", "poisson": "gamma", "normal": "normal"}


@dataclass(frozen=True)
class Arms:
    """Independent parameters, of which each row informs one.

    ``prior`` holds two additive statistics for each: a Beta's two counts, a Gamma's shape and
    rate, or a Normal's precision times mean and precision. ``design`` turns a row into the index
    of its parameter and what it adds to them.
    """

    family: Literal["beta", "gamma", "normal"]
    prior: Array
    design: Native

    def __str__(self) -> str:
        return f"independent {self.family.capitalize()} priors, conjugate to the likelihood"


@dataclass(frozen=True)
class Variance:
    """An inverse-gamma variance, whose ``power`` stands at ``position`` in a point."""

    position: int
    power: float
    shape: float
    scale: float


@dataclass(frozen=True)
class Regression:
    """A Gaussian linear model as least squares.

    ``prior`` holds equations ``(a, b)``, each saying that ``a @ coefficients - b`` is Normal with
    unit variance (or with the unknown one), and ``design`` turns a row into one more.
    ``mean`` gives a row's mean, in standard deviations, at a point. At ``origin`` the coefficients
    are zero and the variance is one.
    """

    prior: Array
    design: Native
    mean: Native
    origin: Array
    variance: Variance | None

    def __str__(self) -> str:
        return f"Gaussian linear with {'inverse-gamma' if self.variance else 'known'} variance"


@dataclass(frozen=True)
class FiniteStates:
    """Every value that the free variables can take together."""

    points: Array

    def __str__(self) -> str:
        return f"{len(self.points):,} possible states, all weighed"


def closed_form(
    graph: ModelGraph, space: Space, columns: Mapping[Variable, int]
) -> Arms | Regression | FiniteStates | None:
    """Return the closed form that the graph proves, if any."""
    if space.continuous == 0:
        return _states(space)
    [term, *others] = graph.terms
    if others or term.rv is None or term.rv.ndim != 1 or not space.forward_is_exact:
        return None
    name, parameters = law(term.rv)
    if name not in _FAMILIES or term.outcome in graph.columns_read(term.rv):
        return None
    outcome = graph.inputs[str(term.outcome)]
    arms = _arms(space, columns, name, parameters, outcome)
    return (
        _regression(space, columns, parameters, outcome) if not arms and name == "normal" else arms
    )


def _states(space: Space) -> FiniteStates | None:
    supports = space.supports
    if math.prod((supports[:, 1] - supports[:, 0] + 1).tolist()) > _MAX_STATES:
        return None
    ranges = [np.arange(low, high + 1.0) for low, high in supports]
    return FiniteStates(np.array(list(itertools.product(*ranges))))


def _arms(
    space: Space,
    columns: Mapping[Variable, int],
    name: str,
    parameters: list[Variable],
    y: Variable,
) -> Arms | None:
    family, on = _FAMILIES[name], Dependence(space.values)
    [mean, *known] = parameters[::-1] if name == "binomial" else parameters
    priors = [law(free.prior) for free in space.free]
    if not (
        all(kind == family and on.constant(*numbers) for kind, numbers in priors)
        and on.selects(mean, scaled=family != "beta")
        and on.constant(*known)
    ):
        return None
    first, second = np.hstack([_parameters(space, free).reshape(2, -1) for free in space.free])
    scale = _at(space, mean, np.ones(space.size))
    place = pt.round(_at(space, mean, np.arange(space.size, dtype=float)) / scale)
    if family == "beta":
        prior, adds = [first, second], [y, (known[0] if known else 1) - y]
    elif family == "gamma":
        prior, adds = [first, 1 / second], [y, scale]
    else:
        prior = [first / second**2, 1 / second**2]
        adds = [y * scale / known[0] ** 2, (scale / known[0]) ** 2]
    outputs = [pt.switch(pt.eq(scale, 0), 0, part) for part in (place, *adds)]
    design = Native([], columns, [pt.second(y, part) for part in outputs])
    return Arms(family, np.array(prior), design)  # type: ignore[arg-type]


def _regression(
    space: Space, columns: Mapping[Variable, int], parameters: list[Variable], y: Variable
) -> Regression | None:
    mean, sigma = parameters
    normal = [f for f in space.free if law(f.prior)[0] in ("normal", "multivariate_normal")]
    others = [free for free in space.free if all(free is not other for other in normal)]
    variance = _variance(space, others[0]) if len(others) == 1 else None
    if not normal or (others and not variance) or space.size > _MAX_COEFFICIENTS:
        return None
    coefficients = [free.value for free in normal]
    on_coefficients, on_variance = Dependence(coefficients), Dependence([f.value for f in others])
    pairs = [("normal", [mean, sigma]), *(law(free.prior) for free in normal)]
    for kind, (centre, spread) in pairs:
        wanted = variance.power * (0.5 if kind == "normal" else 1) if variance else 0
        if not (
            on_coefficients.affine(centre)
            and on_variance.constant(centre)
            and on_coefficients.constant(spread)
            and on_variance.power(spread) == wanted
        ):
            return None
    origin = np.zeros(space.size)
    if variance:
        origin[variance.position] = 1
    residual = ((y - mean) / sigma).sum()
    outputs = [*pytensor.grad(-residual, coefficients, disconnected_inputs="ignore"), residual]
    design = Native([], columns, [_at(space, output, origin) for output in outputs])
    scaled = Native(space.values, columns, [pt.second(y, mean / sigma)])
    return Regression(_prior_equations(space, normal, origin), design, scaled, origin, variance)


def _variance(space: Space, free: Free) -> Variance | None:
    kind, parameters = law(free.prior)
    fixed = Dependence(space.values).constant(*parameters)
    if kind not in ("invgamma", "gamma") or free.value.ndim or not fixed:
        return None
    shape, scale = _parameters(space, free)
    position = space.slices[free.name].start
    # A Gamma precision is an inverse-gamma variance.
    return (
        Variance(position, 1, shape, scale)
        if kind == "invgamma"
        else Variance(position, -1, shape, 1 / scale)
    )


def _prior_equations(space: Space, normal: list[Free], origin: Array) -> Array:
    positions = np.concatenate([np.arange(space.size)[space.slices[f.name]] for f in normal])
    centres = [pt.second(free.value, law(free.prior)[1][0]).ravel() for free in normal]
    centre = GraphFunction(space.values, [pt.concatenate(centres)])
    [offset] = centre(*space.split(origin))
    equations = np.column_stack([np.eye(len(offset)), offset])
    if not Dependence(space.values).constant(*centres):
        for column, position in enumerate(positions):
            moved = origin + (np.arange(space.size) == position)
            equations[:, column] -= centre(*space.split(moved))[0] - offset
    blocks = np.split(equations, np.cumsum([math.prod(f.value.type.shape) for f in normal])[:-1])
    for free, block in zip(normal, blocks, strict=True):
        kind, (_, spread) = law(free.prior)
        shape, spread = free.value.type.shape, space.constant(spread)
        if kind == "normal":
            block /= np.broadcast_to(spread, shape).reshape(-1, 1)
        else:
            roots = np.broadcast_to(np.linalg.cholesky(spread), (*shape, shape[-1]))
            root = block_diag(*roots.reshape(-1, shape[-1], shape[-1]))
            block[:] = solve_triangular(root, block, lower=True)
    return equations


def _parameters(space: Space, free: Free) -> Array:
    """Evaluate a free variable's constant parameters, each in the variable's shape."""
    numbers = [space.constant(parameter) for parameter in law(free.prior)[1]]
    return np.array([np.broadcast_to(number, free.value.type.shape) for number in numbers], float)


def _at(space: Space, expression: Variable, point: Array) -> Variable:
    """Fix the free values of an expression."""
    constants = map(pt.constant, space.split(point))
    return substitute([expression], dict(zip(space.values, constants, strict=True)))[0]
