"""Proves that a posterior is a product over blocks, and compiles the density of a single block.

Every variable is cut along the axes that rows index. If a row's likelihood reads the variables at
one level only, and so does each level's term of the prior, then no term ties two levels together.
"""

import math
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np
import pytensor.tensor as pt
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.basic import MakeVector, ScalarFromTensor
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import All, Sum

from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.model.dependence import reads
from ppts.model.gather import Gather, gather_first, read_whole
from ppts.model.gradient import with_gradient
from ppts.model.graphs import law, placeholder, rewire, scalar_name, substitute, unwrap
from ppts.model.immutable import Immutable
from ppts.model.native import Native
from ppts.model.plates import Plate, same_levels
from ppts.model.reader import Free, ModelGraph
from ppts.model.rows import RowFormat
from ppts.model.space import Space
from ppts.model.validity import requirements, without_checks

type Axes = dict[Variable, tuple[int, ...]]
"""The axes of each raw variable that run over the blocks."""


class Blocks(Immutable):
    """A model whose levels are independent under the prior, and stay so given any rows.

    A block's *position* is its raw coordinates, the continuous first, and then its own number. That
    lets one compiled function serve every block, though their priors may differ.

    Attributes
    ----------
    cells : array
        By block, where its coordinates lie in a raw point.
    continuous : int
        How many of those are continuous.
    variables : dict of slice
        Each variable's part of a position.
    """

    def __init__(
        self, graph: ModelGraph, space: Space, rows: RowFormat, plate: Plate, axes: Axes
    ) -> None:
        super().__init__()
        self._graph, self._rows, self._plate, self._axes = graph, rows, plate, axes
        self._own: dict[Variable, Variable] = {}
        self.variables: dict[str, slice] = {}
        parts, at = [], 0
        for free in space.free:
            cells = np.arange(space.raw_size)[space.raw_slices[free.name]]
            cut = axes[free.raw]
            cells = np.moveaxis(cells.reshape(free.raw.type.shape), cut, range(len(cut)))
            self._own[free.raw] = placeholder(f"{free.name} of a block", cells.shape[len(cut) :])
            parts.append(cells.reshape(plate.size, -1))
            self.variables[free.name] = slice(at, at := at + parts[-1].shape[1])
        self.cells, self.continuous = np.hstack(parts), space.continuous // plate.size
        self._level = placeholder("level", ())
        self._levels = Native([], rows.inputs, [plate.level])

    def __len__(self) -> int:
        return len(self.cells)

    def __str__(self) -> str:
        return f"{len(self):,} separate blocks of {', '.join(self.variables)}"

    def of_rows(self, rows: Array) -> Array:
        """Return the block that each flat row reads."""
        table: Table | Array = rows[0] if len(rows) == 1 else self._rows.table(rows)
        return self._levels(np.empty((1, 0)), len(rows), table)[0].astype(int)

    @cached_property
    def log_prior(self) -> Native:
        """From a position to its block's log prior, and the gradient."""
        column = next(iter(self._graph.inputs.values()))
        indices = _indices(self._graph, self._level.astype("int64"), self._plate.shape)
        terms = [
            self._of_one(_at(term, self._axes[free.raw], indices))
            for free in self._graph.free
            for term in _prior_terms(self._graph, free)
        ]
        one_row = {column: pt.zeros((1, *column.type.shape[1:]))}
        [total] = substitute([sum(term.sum() for term in terms)], one_row)
        return self._with_gradient(total, {})

    @cached_property
    def log_likelihood(self) -> Native:
        """The same for the weighted log likelihood of a table of the block's own rows."""
        total = self._of_one(_in_raws(self._graph, self._rows.log_likelihood))
        return self._with_gradient(total, self._rows.inputs)

    @cached_property
    def row_log_likelihood(self) -> Native:
        """From a position and such a table to each row's log likelihood."""
        each = self._of_one(_in_raws(self._graph, self._rows.row_log_likelihood))
        return Native([*self._own.values(), self._level], self._rows.inputs, [each])

    def _of_one(self, output: Variable) -> Variable:
        """Read one block's variables wherever a graph gathers the whole ones."""
        output, gathers = gather_first(output, self._own, self._graph)
        singles: dict[Variable, Variable] = {}
        repeated = {
            result: _repeat(self._own[variable][None], next(iter(picks.values())).shape[0], singles)
            for variable, picks, result in gathers
        }
        # Only their shapes are still read.
        zeros = {raw: pt.zeros(raw.type.shape, "float64") for raw in self._own}
        return _hoist(substitute([output], repeated | zeros)[0], singles)

    def _with_gradient(self, logp: Variable, columns: dict[Variable, int]) -> Native:
        moving = [self._own[free.raw] for free in self._graph.free if not free.discrete]
        return Native([*self._own.values(), self._level], columns, with_gradient(logp, moving))


def find_blocks(graph: ModelGraph, space: Space, rows: RowFormat) -> Blocks | None:
    """Return a model's blocks, if it has several and their prior can be drawn from."""
    if not space.forward_is_exact or len(space.walls[1]) or graph.single:
        return None
    if any(not free.raw.ndim for free in graph.free):
        return None
    total = sum(_in_raws(graph, term.logp).sum() for term in graph.terms)
    if not (gathers := _gathers(graph, total)) or not _are_known(graph, gathers[0]):
        return None
    axes: Axes = {}
    plate = Plate([], gathers)
    if not _note(gathers, gathers[0], axes) or not _prior_factorises(graph, plate.shape, axes):
        return None
    if _gathers(graph, _in_raws(graph, rows.log_likelihood)) is None or not space.can_draw_forward:
        return None
    blocks = Blocks(graph, space, rows, plate, axes)
    try:
        return blocks if blocks.log_prior and blocks.log_likelihood else None
    except (NotImplementedError, NullTypeGradError):
        return None


def _prior_factorises(graph: ModelGraph, shape: tuple[int, ...], axes: Axes) -> bool:
    """Whether each level's prior reads only that level; notes the axes that no row has shown."""
    indices = _indices(graph, pt.lscalar("level"), shape)
    # Children come first, and show the axes of their parents.
    for free in sorted(graph.free, key=lambda free: -free.order):
        cut = axes.setdefault(free.raw, tuple(range(len(shape))))
        if free.raw.ndim <= cut[-1] or tuple(free.raw.type.shape[axis] for axis in cut) != shape:
            return False
        own = Gather(free.raw, dict(zip(cut, indices, strict=True)), free.raw)
        for term in _prior_terms(graph, free):
            if term.ndim <= cut[-1] or any(term.broadcastable[axis] for axis in cut):
                return False
            gathers = _gathers(graph, _at(term, cut, indices))
            if not gathers or not _note(gathers, own, axes):
                return False
    return True


def _prior_terms(graph: ModelGraph, free: Free) -> Iterator[Variable]:
    """Yield arrays whose entries add up to a variable's log prior.

    PyMC checks the parameters of all entries at once; here each entry has its own check.
    """
    logp, raws = graph.log_priors[free.name], {each.raw for each in graph.free}
    node = (total := unwrap(without_checks(logp))).owner
    if (kind := law(free.prior))[0] == "categorical":
        # PyMC looks the chances up through matrices of indices, which no gather can follow.
        [chances] = kind[1]
        chosen = pt.eq(free.value[..., None], pt.arange(chances.shape[-1]))
        yield _in_raws(graph, pt.log((without_checks(chances) * chosen).sum(axis=-1)))
    else:
        yield node.inputs[0] if node and isinstance(node.op, Sum) else total
    for _, condition in requirements(logp):
        for part in _conjuncts(without_checks(condition)):
            if not raws.isdisjoint(reads(part)):
                yield pt.switch(part, 0.0, -np.inf)


def _conjuncts(condition: Variable) -> Iterator[Variable]:
    """Yield the arrays whose entries must all be true for a condition to be."""
    node = condition.owner
    if node and isinstance(node.op, All | MakeVector | ScalarFromTensor):
        for source in node.inputs:
            yield from _conjuncts(source)
    else:
        yield pt.as_tensor(condition)


def _gathers(graph: ModelGraph, output: Variable) -> list[Gather] | None:
    """Return where a graph reads the raw variables by level; None if it reads any otherwise."""
    raws = {free.raw for free in graph.free}
    output, gathers = gather_first(output, raws, graph)
    if not raws.isdisjoint(read_whole(output, gathers)):
        return None
    used = reads(output)
    return [gather for gather in gathers if gather.result in used]


def _are_known(graph: ModelGraph, gather: Gather) -> bool:
    """Whether every row has indices, which no variable or missing outcome leaves open."""
    outcomes = [graph.inputs[name] for name, role in graph.roles.items() if role == "outcome"]
    return reads(*gather.picks.values()).isdisjoint([*outcomes, *(f.raw for f in graph.free)])


def _note(gathers: list[Gather], like: Gather, axes: Axes) -> bool:
    """Record the axes that gathers cut; False unless all pick one level, along the same axes."""
    return all(
        same_levels(gather, like)
        and axes.setdefault(gather.variable, tuple(gather.picks)) == tuple(gather.picks)
        for gather in gathers
    )


def _indices(graph: ModelGraph, level: Variable, shape: tuple[int, ...]) -> list[Variable]:
    """Return the indices of a level along each axis, as though every row picked it."""
    count = next(iter(graph.inputs.values())).shape[0]
    return [
        pt.alloc(level // math.prod(shape[at + 1 :]) % length, count)
        for at, length in enumerate(shape)
    ]


def _at(term: Variable, cut: tuple[int, ...], indices: Sequence[Variable]) -> Variable:
    picks = dict(zip(cut, indices, strict=True))
    return term[tuple(picks.get(axis, slice(None)) for axis in range(term.ndim))]


def _in_raws(graph: ModelGraph, output: Variable) -> Variable:
    return substitute([output], {free.value: free.constrained for free in graph.free})[0]


def _hoist(output: Variable, singles: dict[Variable, Variable]) -> Variable:
    """Compute once what is equal in every row, and multiply it by the rows as a matrix product.

    ``singles`` maps arrays of equal rows to their one row, with the axis kept.
    """

    def replace(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        op, first = node.op, inputs[0]
        if isinstance(op, DimShuffle) and op.new_order[:1] == (0,) and first in singles:
            return [_repeat(op(singles[first]), first.shape[0], singles)]
        if isinstance(op, Elemwise) and len(node.outputs) == 1:
            if not (repeated := [source for source in inputs if source in singles]):
                return None
            once = op(*(singles.get(source, source) for source in inputs))
            return [_repeat(once, repeated[0].shape[0], singles) if once.broadcastable[0] else once]
        if isinstance(op, Sum) and op.axis == (1,) and scalar_name(first) == "Mul":
            row, *others = sorted(
                first.owner.inputs, key=lambda factor: not factor.broadcastable[0]
            )
            fits = [each.broadcastable for each in (row, *others)] == [
                (True, False),
                (False, False),
            ]
            if fits and first.dtype == "float64":
                return [others[0].astype("float64") @ row[0].astype("float64")]
        return None

    return rewire([output], replace)[0]


def _repeat(single: Variable, count: Variable, singles: dict[Variable, Variable]) -> Variable:
    repeated = pt.repeat(single, count, axis=0)
    singles[repeated] = single
    return repeated
