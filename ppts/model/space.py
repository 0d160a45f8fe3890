"""The free variables as flat vectors: where samplers may move, and where they start."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
from pymc.distributions.transforms import _default_transform
from pymc.logprob.transforms import CircularTransform
from pytensor.graph.basic import Variable

from ppts.kernels.machine import Array
from ppts.model.dependence import reads
from ppts.model.graphs import law, unwrap
from ppts.model.native import GraphFunction, Native, cause
from ppts.model.reader import Free, ModelGraph, sizes
from ppts.model.supports import Supports, check_no_atoms
from ppts.model.truncation import drawing
from ppts.model.validity import all_of, requirements

# Interpreted forward draws are slow, so agents on one model pick their starts from this many.
_BANK = 2048
_TYPICAL = 256


class Space:
    """Flat vectors of the free variables.

    A *point* holds them on their own scale, and a *raw* point where samplers move: unconstrained,
    with the ``continuous`` coordinates first.
    """

    def __init__(self, graph: ModelGraph) -> None:
        self._graph, self.free = graph, graph.free
        for free in self.free:
            if not free.discrete:
                check_no_atoms(free.name, free.prior)
        self.values, self.raws = graph.values, [free.raw for free in self.free]
        self.size, self.raw_size = sum(sizes(graph.values)), sum(sizes(self.raws))
        self.continuous = sum(sizes(free.raw for free in self.free if not free.discrete))
        self.slices = _slices(self.free, graph.values)
        self.raw_slices = _slices(self.free, self.raws)
        self.by_name = {free.name: free for free in self.free}
        self.start = _flat([free.start for free in self.free])
        self.flat = [free.name for free in self.free if law(free.prior)[0] in ("flat", "half_flat")]
        constrained = [free.constrained for free in self.free]
        self._transformed = any(free.transform is not None for free in self.free)
        self._constrain = Native(self.raws, {}, constrained)
        self._inspect = GraphFunction(self.raws, [graph.log_prior, *constrained])
        self.forward_is_exact = not (graph.factors or self.flat or any(map(_reshapes, self.free)))
        self._bank: dict[int, Array] = {}
        self._forward = None if self.flat else self._forward_function()
        conditions = [
            condition
            for _, condition in requirements(graph.log_prior)
            if not reads(condition).isdisjoint(self.raws)
        ]
        self._valid = GraphFunction(self.raws, [all_of(conditions)]) if conditions else None

    def __deepcopy__(self, memo: dict) -> Self:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_bank": {}}

    def split(self, point: Array) -> list[Array]:
        """Cut a point into its variables."""
        return [point[self.slices[f.name]].reshape(f.value.type.shape) for f in self.free]

    def split_raw(self, raw: Array) -> list[Array]:
        """Cut a raw point into its variables."""
        return [raw[self.raw_slices[f.name]].reshape(f.raw.type.shape) for f in self.free]

    def constrain(self, raw: Array) -> Array:
        """Turn a stack of raw points into points."""
        return self._constrain(raw, self.size) if self._transformed else raw.copy()

    def inspect(self, raw: Array) -> tuple[float, Array]:
        """Return the log prior and the point of a raw point, without compiling anything."""
        log_prior, *values = self._inspect(*self.split_raw(raw))
        return float(log_prior), _flat(values)

    def possible(self, raws: Iterable[Array]) -> Iterator[Array]:
        """Yield the point of each raw point that has a finite prior density.

        Where computing it fails the density is zero, as in compiled code, unless it never works.
        """
        failure, works = None, False
        for raw in raws:
            try:
                log_prior, point = self.inspect(raw)
            except Exception as error:
                failure = failure or error
                continue
            works = True
            if np.isfinite(log_prior):
                yield point
        if failure and not works:
            raise ValueError(f"The prior's density fails with {cause(failure)}.") from failure

    def broken_requirement(self, raw: Array) -> str | None:
        """Say what the prior asks of its parameters that a raw point does not give it."""
        needs = requirements(self._graph.log_prior)
        met = GraphFunction(self.raws, [condition for _, condition in needs])(*self.split_raw(raw))
        broken = [text for (text, _), holds in zip(needs, met, strict=True) if not holds]
        return f"It needs {broken[0]}: correct that parameter." if broken else None

    def forward(self, rng: np.random.Generator) -> tuple[Array, Array]:
        """Draw a point and its raw point as PyMC's forward sampling does.

        They follow the prior only if ``forward_is_exact``. A draw that gives another variable an
        invalid parameter has zero density, and is made again.
        """
        for _ in range(10_000):
            if drawn := self._try_forward(rng):
                return drawn
        raise ValueError("Nearly every draw from the prior gives it an invalid parameter.")

    def candidates(self, rng: np.random.Generator, wanted: int = 64) -> Iterator[Array]:
        """Yield raw points, ever more scattered, among which to look for valid ones."""
        if self.can_draw_forward:
            for index in rng.choice(max(_BANK, 8 * wanted), 8 * wanted, replace=False).tolist():
                if index not in self._bank:
                    self._bank[index] = self.forward(np.random.default_rng(index))[1]
                yield self._bank[index]
        for spread in (1.0, 0.1, 4.0, 1e-3, 16.0, 1e3):
            for turn in range(2 * wanted):
                raw = self.start.copy()
                raw[: self.continuous] += spread * rng.uniform(-1, 1, self.continuous)
                if turn % 2 and len(self.supports):
                    steps = np.rint(4 * spread * rng.uniform(-1, 1, len(self.supports)))
                    raw[self.continuous :] = (raw[self.continuous :] + steps).clip(*self.supports.T)
                yield raw
        yield self.start

    def bulk(self, count: int) -> Iterator[Array]:
        """Yield the same first `candidates` to every caller, so that each is drawn only once."""
        return islice(self.candidates(np.random.default_rng(0)), count)

    @cached_property
    def typical(self) -> Array:
        """Points from the bulk of the prior."""
        return np.reshape(list(self.possible(self.bulk(_TYPICAL))), (-1, self.size))

    @cached_property
    def can_draw_forward(self) -> bool:
        """Whether every free variable has a way to be drawn, which mostly gives valid draws."""
        rng = np.random.default_rng(0)
        return self._forward is not None and any(self._try_forward(rng) for _ in range(20))

    @cached_property
    def walls(self) -> tuple[Array, Array]:
        """``(A, b)`` such that the prior is zero unless ``A @ raw[:continuous] <= b``."""
        matrices, offsets = [np.empty((0, self.continuous))], [np.empty(0)]
        for free in self.free:
            if free.transform is None and hasattr(free.rv.owner.op, "walls"):
                matrix, offset = free.rv.owner.op.walls()
                matrices.append(np.zeros((len(matrix), self.continuous)))
                matrices[-1][:, self.raw_slices[free.name]] = matrix
                offsets.append(offset)
        return np.vstack(matrices), np.concatenate(offsets)

    @cached_property
    def angles(self) -> list[slice]:
        """The raw coordinates along which the density repeats every full turn."""
        circular = [f for f in self.free if isinstance(f.transform, CircularTransform)]
        return [self.raw_slices[free.name] for free in circular]

    @cached_property
    def supports(self) -> Array:
        """The least and greatest value of each discrete coordinate, infinite where unknown."""
        ranges = [np.empty((0, 2))]
        finder = Supports({free.value: free.prior for free in self.free}, self.constant)
        for free in self.free:
            if free.discrete:
                ends, shape = finder.ends(free.prior), free.raw.type.shape
                ranges.append(np.column_stack([np.broadcast_to(e, shape).ravel() for e in ends]))
        return np.vstack(ranges)

    def extremes(self) -> Array:
        """Return possible points with the discrete variables at their least, or their greatest."""
        fixed, discrete = np.split(self.start, [self.continuous])
        points = []
        for end in self.supports.T if len(discrete) else ():
            end = np.where(np.isfinite(end), end, discrete)
            try:
                log_prior, point = self.inspect(np.append(fixed, end))
            except IndexError as error:
                names = [free.name for free in self.free if free.discrete]
                raise ValueError(
                    f"The prior indexes out of range ({cause(error)}) at a value that {names} "
                    "can take. Narrow their range, or lengthen the array."
                ) from error
            points += [point] * int(np.isfinite(log_prior))
        return np.reshape(points, (-1, self.size))

    def constant(self, expression: Variable) -> Array:
        """Evaluate an expression that reads neither columns nor free values."""
        ones = self.split(np.ones(self.size))
        return GraphFunction(self._graph.values, [expression])(*ones)[0]

    def _try_forward(self, rng: np.random.Generator) -> tuple[Array, Array] | None:
        assert self._forward is not None
        try:
            drawn = self._forward(rng=rng)
        except (NotImplementedError, ValueError, IndexError):
            return None  # No way to draw, or an invalid parameter: the density decides instead.
        point, raw = _flat(drawn[: len(self.free)]), _flat(drawn[len(self.free) :])
        valid = self._valid is None or self._valid(*self.split_raw(raw))[0]
        return (point, raw) if valid and not np.isnan(point).any() else None

    def _forward_function(self) -> GraphFunction:
        rvs = [free.rv for free in self.free]
        outputs = rvs + [
            f.transform.forward(f.rv, *f.rv.owner.inputs) if f.transform else f.rv
            for f in self.free
        ]
        return drawing([], [getattr(output, "values", output) for output in outputs])


class Draw(Mapping[str, Any]):
    """A point read by variable name; it is unpacked only where it is read."""

    __slots__ = ("_layout", "point")

    def __init__(self, layout: Mapping[str, tuple[slice, tuple[int, ...], bool]], point: Array):
        self._layout, self.point = layout, point

    def __getitem__(self, name: str) -> Any:
        cells, shape, discrete = self._layout[name]
        return self.point[cells].astype(int if discrete else float).reshape(shape)[()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout)

    def __len__(self) -> int:
        return len(self._layout)

    def __repr__(self) -> str:
        return repr(dict(self))


def _flat(arrays: list[Array]) -> Array:
    return np.concatenate([np.ravel(array) for array in arrays], dtype=float)


def _slices(free: list[Free], variables: list[Variable]) -> dict[str, slice]:
    ends = np.cumsum([0, *sizes(variables)]).tolist()
    return {f.name: slice(*span) for f, *span in zip(free, ends, ends[1:], strict=False)}


def _reshapes(free: Free) -> bool:
    """Whether a transform of the user's may cut the support, which forward draws ignore."""
    if free.transform is None:
        return False
    if hasattr(free.rv.type, "dims"):
        # pymc.dims has its own classes of transform, named as the plain ones are.
        rv = unwrap(free.prior)
        default = _default_transform(rv.owner.op, rv)
        return type(default).__name__ != type(free.transform).__name__
    default = _default_transform(free.rv.owner.op, free.rv)
    return _kind(default) != _kind(free.transform)


def _kind(transform: Any) -> tuple[type, Any]:
    # Two intervals are alike if the same code finds their bounds.
    return type(transform), getattr(getattr(transform, "args_fn", None), "__code__", None)
