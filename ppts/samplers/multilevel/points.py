"""The points that a chain's state stands for. Levels with no rows are drawn from their prior."""

from dataclasses import dataclass

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.model.assembly import Assembly
from ppts.model.space import Space
from ppts.samplers.multilevel.state import State

# Cells of a standard point, and their values.
type Patch = tuple[Array, Array]


@dataclass(slots=True)
class Completion:
    """A decision's whole point, made when it is read. Decisions share a growing ``journal``."""

    assembly: Assembly
    seed: int
    journal: list[Patch]
    length: int
    own: list[Patch]

    def __getitem__(self, index: int) -> Array:
        patches = [*self.journal[: self.length], *self.own]
        return _whole(self.assembly, patches, np.random.default_rng(self.seed))


@dataclass(slots=True)
class PriorDraw:
    """A draw from the prior, made again when it is read."""

    space: Space
    seed: int

    def __getitem__(self, index: int) -> Array:
        return self.space.forward(np.random.default_rng(self.seed))[0]


class Points:
    """Makes whole points, and parts at a cost that does not grow with the largest plate."""

    def __init__(self, assembly: Assembly) -> None:
        self._assembly = assembly
        self._standard, self._point = np.zeros(assembly.standard_size), np.zeros(assembly.size)
        self._journal: list[Patch] = []

    def __deepcopy__(self, memo: dict) -> "Points":
        return Points(self._assembly)

    def whole(self, state: State, rng: np.random.Generator) -> Array:
        """Return the state as a point."""
        return _whole(self._assembly, [*self._outer(state), self._tracked(state, -1)], rng)

    def part(
        self, state: State, table: Table, levels: Array, rng: np.random.Generator
    ) -> tuple[Array, Completion]:
        """Return a point that is right where a table reads it, until the next call; and the rest.

        ``levels`` has each row's level of the largest plate.
        """
        assembly, distinct = self._assembly, np.unique(levels)
        assert assembly.part
        slots = state.groups.levels[-1].slots_of(distinct)
        offsets = rng.standard_normal((len(slots), assembly.level_cells.shape[1]))
        offsets[slots >= 0] = state.offsets[-1][slots[slots >= 0]]
        own = [*self._outer(state), (assembly.offset_cells[-1][distinct], offsets)]
        for cells, values in own:
            self._standard[cells] = values
        cells = np.concatenate([assembly.outer_cells, assembly.level_cells[levels]], axis=None)
        self._point[cells] = assembly.part(self._standard[None], len(cells), table)[0]
        if state.moved is None or not self._journal:
            self._journal = [self._tracked(state, -1)]
        elif state.moved:
            self._journal.append(self._tracked(state, -1, np.array(list(state.moved))))
        state.moved, seed = set(), int(rng.bit_generator.random_raw())
        return self._point, Completion(assembly, seed, self._journal, len(self._journal), own)

    def _outer(self, state: State) -> list[Patch]:
        smaller = (self._tracked(state, at) for at in range(len(state.offsets) - 1))
        return [(self._assembly.shared_cells, state.shared), *smaller]

    def _tracked(self, state: State, at: int, slots: Array | None = None) -> Patch:
        levels = state.groups.levels[at]
        some = slice(levels.count) if slots is None else slots
        return self._assembly.offset_cells[at].take(levels.ids[some], axis=0), state.offsets[at][
            some
        ].copy()


def _whole(assembly: Assembly, patches: list[Patch], rng: np.random.Generator) -> Array:
    standard = rng.standard_normal(assembly.standard_size)
    for cells, values in patches:
        standard[cells] = values
    return assembly.whole(standard[None], assembly.size)[0]
