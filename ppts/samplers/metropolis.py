"""Metropolis moves for what gradients cannot reach: discrete variables and separate modes."""

from typing import Any

import numpy as np

from ppts.kernels.machine import Array, copy, inner, kernel, uniform
from ppts.samplers.states import logp_of, refresh

FEW_VALUES = 64
"""Up to this many values of a discrete coordinate, any may be proposed at once."""


@inner
def consider(
    target: Any, state: Array, trial: Array, moving: int, log_ratio: float, stream: Any
) -> None:
    """Accept or refuse a trial, given the log of the reverse proposal's density over its own."""
    gain = refresh(target, trial, moving) - logp_of(state, moving)
    if np.log(uniform(stream)) < gain + log_ratio:
        copy(trial, state)


@kernel
def discrete_steps(target: Any, supports: Array, states: Array, moving: int, stream: Any) -> None:
    """Propose a new value for each discrete coordinate in turn."""
    trial = np.empty(states.shape[1])
    for state in states:
        for k in range(len(supports)):
            low, high, value = supports[k, 0], supports[k, 1], state[moving + k]
            if high - low < FEW_VALUES:
                value = low + np.floor(uniform(stream) * (high - low + 1))
            else:
                # Cauchy steps: mostly near, and sometimes far enough for any scale.
                value += np.rint(2 * np.tan(np.pi * (uniform(stream) - 0.5)))
            if value != state[moving + k] and low <= value <= high:
                copy(state, trial)
                trial[moving + k] = value
                consider(target, state, trial, moving, 0.0, stream)


@kernel
def differential_evolution(
    target: Any, guides: Array, states: Array, moving: int, stream: Any
) -> None:
    """Shift each state by the gap between two guides, which can carry it to another mode.

    The move is reversible only if no guide depends on the state that is moved (ter Braak, 2006).
    """
    trial = np.empty(states.shape[1])
    for state in states:
        start = int(uniform(stream) * len(guides))
        end = (start + 1 + int(uniform(stream) * (len(guides) - 1))) % len(guides)
        for j in range(guides.shape[1]):
            trial[j] = state[j] + (guides[end, j] - guides[start, j])
        consider(target, state, trial, moving, 0.0, stream)
