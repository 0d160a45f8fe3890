"""Proves that a model is multilevel: Gaussian effects of many levels under a few shared variables.

Each effect is written as its prior's mean plus a root of its covariance times standard Normal
*offsets*. That makes centred, non-centred and nested models alike: the offsets are independent,
and a row reads those of one level of each plate, through one linear predictor.
"""

import math
from dataclasses import dataclass

import pytensor.tensor as pt
from pytensor.graph.basic import Variable, equal_computations
from pytensor.graph.traversal import ancestors
from pytensor.tensor.math import Dot

from ppts.model.dependence import is_foreign, reads
from ppts.model.gather import Gather, gather_first, read_whole
from ppts.model.graphs import law, placeholder, scalar_name, substitute, unwrap
from ppts.model.links import linear_predictor
from ppts.model.reader import Free, ModelGraph, sizes
from ppts.model.space import Space
from ppts.model.structure import Dependence

# One level's offsets, and the shared variables, are moved as dense vectors.
MAX_WIDTH, MAX_SHARED = 128, 64

# Priors with one mode, and tails that HMC can cross.
_POSITIVE = {
    "halfnormal", "halfcauchy", "halfstudentt", "exponential", "gamma", "invgamma", "lognormal",
    "weibull", "beta", "lkjcorr", "_LKJCholeskyCovRV",
}  # fmt: skip
_SIGNED = {"normal", "multivariate_normal", "ZeroSumNormal", "laplace", "logistic", "t"}
_LOWER_ENDS = {"uniform": 0, "truncated_normal": 2}
# On positive numbers these are smooth and monotone, so they make no second mode by symmetry.
_MONOTONE = {
    "Add", "Sub", "Mul", "TrueDiv", "Neg", "Reciprocal", "Exp", "Log", "Log1p", "Sqrt", "Sqr",
    "Pow", "Sigmoid", "Softplus", "Abs", "Sign", "Cast", "Identity", "Second", None,
}  # fmt: skip


@dataclass(frozen=True)
class Plate:
    """Levels that are independent given all else; each has offsets of one or more variables."""

    names: list[str]
    gathers: list[Gather]

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of the axes that rows index."""
        return _indexed_shape(self.gathers[0])

    @property
    def size(self) -> int:
        """How many levels it has."""
        return math.prod(self.shape)

    @property
    def width(self) -> int:
        """How many offsets a level has."""
        return sum(sizes(gather.variable for gather in self.gathers)) // self.size

    @property
    def level(self) -> Variable:
        """Each row's level."""
        level = 0
        for index, length in zip(self.gathers[0].picks.values(), self.shape, strict=True):
            level = level * length + index.astype("int64") % length
        return level


@dataclass(frozen=True)
class Plates:
    """A proven multilevel structure.

    Attributes
    ----------
    shared : list of Free
    plates : list of Plate
        The largest last.
    values : list of Variable
        Every free variable, in terms of the shared values and the offsets.
    rv, predictor : Variable
        The outcome's distribution, and the expression in it that reads the gathered offsets.
    """

    shared: list[Free]
    plates: list[Plate]
    values: list[Variable]
    rv: Variable
    predictor: Variable

    def __str__(self) -> str:
        parts = [
            f"{plate.size:,} levels of {', '.join(plate.names)}" for plate in self.plates[::-1]
        ]
        shared = ", ".join(free.name for free in self.shared)
        return "; ".join(parts) + (f"; under {shared}" if shared else "; nothing shared")


def find_plates(graph: ModelGraph, space: Space) -> Plates | None:
    """Return the model's plates, if it has some and its posterior has one mode by construction."""
    term, *others = graph.terms
    if others or term.rv is None or term.rv.ndim != 1 or graph.single:
        return None
    if term.outcome in graph.columns_read(term.rv):
        return None
    if len(space.supports) or not space.forward_is_exact or len(space.walls[1]):
        return None
    levelled = [free for free in graph.free if _is_gaussian(free) and free.value.ndim]
    while levelled:
        found, kept = _try_plates(graph, levelled)
        if len(kept) == len(levelled):
            return found if found and _is_tame(found, space) else None
        levelled = kept
    return None


def _try_plates(graph: ModelGraph, levelled: list[Free]) -> tuple[Plates | None, list[Free]]:
    """Return the plates of these variables, or else those of them that rows read by level."""
    offsets = {f.name: placeholder(f"offsets of {f.name}", f.value.type.shape) for f in levelled}
    values: dict[Variable, Variable] = {}
    for free in sorted(levelled, key=lambda free: free.order):
        values[free.value] = substitute([_from_offsets(free, offsets[free.name])], values)[0]
    [rv] = substitute([graph.terms[0].rv], values)
    rv, gathers = gather_first(rv, offsets.values(), graph)
    used, known = reads(rv), Dependence([*graph.values, *offsets.values()])
    gathers = [g for g in gathers if g.result in used and known.constant(*g.picks.values())]
    whole = read_whole(rv, gathers)
    by_name = {name: [g for g in gathers if g.variable is z] for name, z in offsets.items()}
    kept = [f for f in levelled if offsets[f.name] not in whole and _agree(by_name[f.name])]
    if len(kept) < len(levelled):
        return None, kept
    [rv] = substitute([rv], {g.result: own[0].result for own in by_name.values() for g in own})
    plates: list[Plate] = []
    for name, (gather, *_) in by_name.items():
        alike = [plate for plate in plates if same_levels(plate.gathers[0], gather)]
        plates += [] if alike else [Plate([], [])]
        (alike or plates)[-1].names.append(name)
        (alike or plates)[-1].gathers.append(gather)
    plates.sort(key=lambda plate: plate.size * plate.width)
    predictor = linear_predictor(rv, offsets.values())
    if predictor is None or predictor.ndim != 1 or predictor.broadcastable[0]:
        return None, kept
    shared = [free for free in graph.free if free.name not in offsets]
    return Plates(shared, plates, [values.get(v, v) for v in graph.values], rv, predictor), kept


def _agree(gathers: list[Gather]) -> bool:
    """Whether a variable is read, and at one level in each row."""
    return bool(gathers) and all(
        other.picks.keys() == gathers[0].picks.keys() and same_levels(other, gathers[0])
        for other in gathers
    )


def same_levels(first: Gather, second: Gather) -> bool:
    """Whether two gathers pick the same level, of as many, in every row."""
    indices = ([unwrap(index) for index in gather.picks.values()] for gather in (first, second))
    return _indexed_shape(first) == _indexed_shape(second) and equal_computations(*indices)


def _indexed_shape(gather: Gather) -> tuple[int, ...]:
    return tuple(gather.variable.type.shape[axis] for axis in gather.picks)


def _is_gaussian(free: Free) -> bool:
    return law(free.prior)[0] in ("normal", "lognormal", "multivariate_normal")


def _from_offsets(free: Free, offsets: Variable) -> Variable:
    name, (mean, spread) = law(free.prior)
    if name == "multivariate_normal":
        return mean + (_root(spread) * offsets[..., None, :]).sum(axis=-1)
    return pt.exp(mean + spread * offsets) if name == "lognormal" else mean + spread * offsets


def _root(covariance: Variable) -> Variable:
    """Return a square root of a covariance: the user's own, if it was built from one."""
    node = unwrap(covariance).owner
    if node and isinstance(getattr(node.op, "core_op", node.op), Dot):
        left, right = node.inputs
        lower = getattr(left.tag, "lower_triangular", False) or _is_square(left)
        if lower and left.ndim == 2 and equal_computations([left.mT], [right]):
            return left
    return pt.linalg.cholesky(covariance, on_error="nan")


def _is_square(matrix: Variable) -> bool:
    return None not in matrix.type.shape and len(set(matrix.type.shape)) == 1


def _is_tame(found: Plates, space: Space) -> bool:
    """Whether the dense parts are small, and the shared variables can make no second mode."""
    if sum(sizes(free.raw for free in found.shared)) > MAX_SHARED:
        return False
    if any(plate.width > MAX_WIDTH for plate in found.plates):
        return False
    values = {free.value for free in space.free}
    if any(not values.isdisjoint(reads(free.prior)) for free in found.shared):
        return False
    signs = [_is_signed(free, space) for free in found.shared]
    if None in signs:
        return False
    offsets = [gather.variable for plate in found.plates for gather in plate.gathers]
    shared = Dependence([free.value for free in found.shared])
    for variable in reads(found.rv):
        if variable.owner and not shared.constant(variable):
            name, node = scalar_name(variable), variable.owner
            by_columns = name == "Switch" and shared.constant(node.inputs[0])
            if is_foreign(node.op) or not (by_columns or name in _MONOTONE):
                return False
    signed = [free.value for free, sign in zip(found.shared, signs, strict=True) if sign]
    levelled, linear = Dependence(offsets), Dependence([*signed, *offsets])
    # A signed variable is the log of a scale, or else one more term of the predictor.
    scales = {
        variable: variable.type()
        for variable in ancestors([found.rv])
        if scalar_name(variable) == "Exp"
        and levelled.constant(variable)
        and linear.affine(variable.owner.inputs[0])
    }
    [rest] = substitute([found.rv], scales | {found.predictor: found.predictor.type()})
    return linear.constant(rest) and linear.affine(substitute([found.predictor], scales)[0])


def _is_signed(free: Free, space: Space) -> bool | None:
    """Whether a shared variable may take either sign; None if its prior may have several modes."""
    name, parameters = law(free.prior)
    name = name if name and name != "None" else type(unwrap(free.prior).owner.op).__name__
    if name in _LOWER_ENDS:
        return bool((space.constant(parameters[_LOWER_ENDS[name]]) < 0).any())
    return False if name in _POSITIVE else True if name in _SIGNED else None
