"""One value of every tracked variable, with all that follows from it for each row and level."""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array
from ppts.model.predictor import Predictor
from ppts.samplers.multilevel.groups import Groups
from ppts.samplers.multilevel.levels import (
    LOGP,
    PREDICTOR,
    SITE_CURVATURE,
    TERMS,
    likelihood_at,
    refresh,
)


class State:
    """Shared variables and offsets, laid out as `ppts.samplers.multilevel.levels` takes them.

    Attributes
    ----------
    moved : set of int, or None
        The slots of the largest plate that have changed since its owner emptied this; None if any
        may have.
    """

    moved: set[int] | None

    def __init__(self, predictor: Predictor, groups: Groups, shared: Array) -> None:
        self.predictor, self.groups = predictor, groups
        capacity, self.terms = groups.table.capacity, np.zeros((TERMS, groups.table.capacity))
        shapes = [(own.capacity, w) for own, w in zip(groups.levels, predictor.widths, strict=True)]
        self.designs = [np.zeros((capacity, width)) for width in predictor.widths]
        self.offsets = [np.zeros(shape) for shape in shapes]
        self.precisions = [np.zeros((count, width, width)) for count, width in shapes]
        self.roots = [np.tile(np.eye(width), (count, 1, 1)) for count, width in shapes]
        slots = [own.slots for own in groups.levels]
        parts = slots, self.designs, self.offsets, self.precisions, self.roots
        self.plates = tuple(zip(*parts, strict=True))
        self.move_to(shared, self.tracked)

    @property
    def tracked(self) -> list[Array]:
        """Each plate's offsets, for the slots in use."""
        return [z[: own.count] for z, own in zip(self.offsets, self.groups.levels, strict=True)]

    @property
    def is_possible(self) -> bool:
        """Whether every row has a density."""
        return bool(np.isfinite(self.terms[LOGP, : self.groups.table.size].sum()))

    def likelihood(self, shared: Array | None = None) -> Any:
        """Return the likelihood as the kernels take it, at its own shared variables by default."""
        table, predictor = self.groups.table, self.predictor
        shared = self.shared if shared is None else shared
        return predictor.likelihood.address, shared, table.data, table.capacity, predictor.columns

    def own_terms(self, row: Array, place: int, shared: Array | None = None) -> list[float]:
        """Return a flat row's log likelihood, slope and curvature, at a position's predictor."""
        address, shared, *_, columns = self.likelihood(shared)
        predictors, first = self.terms[PREDICTOR, place : place + 1], self.groups.one(0)
        return likelihood_at((address, shared, row, 1, columns), first, predictors)[:, 0].tolist()

    def effects(self, at: int) -> Array:
        """Return what a plate adds to each row's predictor."""
        count = self.groups.table.size
        offsets = self.offsets[at].take(self.groups.levels[at].slots[:count], axis=0)
        return np.einsum("ij,ij->i", self.designs[at][:count], offsets)

    def move_to(self, shared: Array, offsets: list[Array]) -> None:
        """Take new values, and recompute everything."""
        self.shared, self.moved, count = shared.copy(), None, self.groups.table.size
        predictors, designs, _ = self.predictor.parts(self.shared, self.groups.table)
        for at, (own, design) in enumerate(zip(offsets, designs, strict=True)):
            self.offsets[at][: len(own)], self.designs[at][:count] = own, design
            self.precisions[at][: len(own)] = 0
            predictors += self.effects(at)
        self.terms[PREDICTOR, :count], self.terms[SITE_CURVATURE, :count] = predictors, 0
        self.refresh(self.groups.every)

    def note(self, at: int, first: int, count: int) -> None:
        """Record that some levels of a plate have changed."""
        if at == len(self.offsets) - 1 and self.moved is not None:
            self.moved = self.moved | {first} if count == 1 else None

    def enter(self, place: int, predictor: float, designs: list[Array]) -> None:
        """Take in a new row, from its intercept and designs; `refresh` must follow."""
        for at, [design] in enumerate(designs):
            self.designs[at][place] = design
            predictor += design @ self.offsets[at][self.groups.levels[at].slots[place]]
        self.terms[PREDICTOR, place] = predictor

    def refresh(self, rows: Array) -> None:
        """Follow a change in some rows' weights, anchors or predictors."""
        refresh(self.likelihood(), self.plates, rows, self.terms, self.groups.anchors)
