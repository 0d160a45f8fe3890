"""Metropolis moves for what gradients cannot reach: discrete variables and separate modes."""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, copy, inner, kernel, uniform
from ppts.samplers.smc import tuning
from ppts.samplers.smc.state import States, log_density_of, refresh
from ppts.samplers.smc.target import Density


def discrete_steps(density: Density, supports: Array, states: States, stream: Any) -> None:
    """Propose a new value for each discrete coordinate in turn, in place."""
    _discrete_steps(density.packed, supports, states.data, states.continuous, stream)


def differential_evolution(density: Density, guides: Array, states: States, stream: Any) -> None:
    """Shift each state by the gap between two guides, which can carry it to another mode.

    The move is reversible only if no guide depends on the state that is moved (ter Braak, 2006).
    """
    _differential_evolution(density.packed, guides, states.data, states.continuous, stream)


@inner
def consider(
    density: Any, state: Array, trial: Array, continuous: int, log_ratio: float, stream: Any
) -> None:
    """Accept or refuse a trial, given the log of the reverse proposal's density over its own."""
    gain = refresh(density, trial, continuous) - log_density_of(state, continuous)
    if np.log(uniform(stream)) < gain + log_ratio:
        copy(trial, state)


@kernel
def _discrete_steps(
    density: Any, supports: Array, states: Array, continuous: int, stream: Any
) -> None:
    trial = np.empty(states.shape[1])
    for state in states:
        for k in range(len(supports)):
            low, high, value = supports[k, 0], supports[k, 1], state[continuous + k]
            if high - low < tuning.FEW_VALUES:
                value = low + np.floor(uniform(stream) * (high - low + 1))
            else:
                # Cauchy steps: mostly near, and sometimes far enough for any scale.
                value += np.rint(tuning.CAUCHY_STEP * np.tan(np.pi * (uniform(stream) - 0.5)))
            if value != state[continuous + k] and low <= value <= high:
                copy(state, trial)
                trial[continuous + k] = value
                consider(density, state, trial, continuous, 0.0, stream)


@kernel
def _differential_evolution(
    density: Any, guides: Array, states: Array, continuous: int, stream: Any
) -> None:
    trial = np.empty(states.shape[1])
    for state in states:
        start = int(uniform(stream) * len(guides))
        end = (start + 1 + int(uniform(stream) * (len(guides) - 1))) % len(guides)
        for j in range(guides.shape[1]):
            trial[j] = state[j] + (guides[end, j] - guides[start, j])
        consider(density, state, trial, continuous, 0.0, stream)
