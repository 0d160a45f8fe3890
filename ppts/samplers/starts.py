"""The states that a population starts from."""

import numpy as np

from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.model import CompiledModel
from ppts.model.search import possible_start, pull_in
from ppts.model.space import Space
from ppts.samplers.states import Layout, target_of


def find_states(
    model: CompiledModel, table: Table, count: int, rng: np.random.Generator
) -> tuple[Array, Array, bool]:
    """Return valid states, the first raw points tried, and whether those were all valid."""
    space, target = model.space, target_of(model, table)
    layout, tried, valid = Layout(space.raw_size, space.continuous), [], []
    for raw in space.candidates(rng, count):
        tried.append(raw)
        if layout.logps(layout.at(target, raw[None])[0]) > -np.inf:
            valid.append(raw)
        if len(valid) == count:
            break
    all_valid = len(valid) == len(tried)
    raws = np.array(valid or [possible_start(model, table.rows())])
    if table.size and not all_valid:
        raws = pull_in(space, raws, lambda raws: layout.logps(layout.at(target, raws)))
    states = layout.at(target, raws[np.arange(count) % len(raws)])
    return states, np.array(tried[:count]), all_valid


def check_proper(space: Space, gradients: Array) -> None:
    """Refuse a flat prior along which the density has the same slope at every state."""
    for name in space.flat:
        slopes = gradients[:, space.raw_slices[name]]
        if (slopes == slopes[0]).all(axis=0).any():
            raise ValueError(
                f"{name!r} has a flat prior and the rows do not pin it down, so it has no "
                "finite density to draw from. Give it a proper prior, such as a wide pm.Normal."
            )
