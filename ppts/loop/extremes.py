"""Rewards that are not finite.

Minus infinity forbids an action. Whatever ranks actions takes it as given that one is allowed, and
so passes over the draws that allow none. Plus infinity is most often an overflow, which the
reward's logarithm can still rank.
"""

from collections.abc import Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors
from pytensor.tensor.variable import TensorConstant

from ppts.kernels.machine import Array
from ppts.model import CompiledModel
from ppts.model.graphs import scalar_name, unwrap
from ppts.model.native import Native

type Action = Mapping[str, Any]

_LOGARITHMS: WeakKeyDictionary[CompiledModel, Native] = WeakKeyDictionary()


class Forbidden(ValueError):
    """Too few actions are allowed under the draws that were tried."""

    @classmethod
    def of(cls, model: CompiledModel, wanted: int = 1) -> "Forbidden":
        which = "every action" if wanted == 1 else f"too many actions to leave {wanted}"
        return cls(
            f"The reward {model.reward_name!r} is -inf for {which}, under every draw tried. Offer "
            "more actions, or give the forbidden ones a finite penalty in the model."
        )


def undefined(action: Action | str) -> ValueError:
    """Refuse a reward that is NaN."""
    return ValueError(
        f"The model's reward is NaN for {action}. Keep the actions where the reward is defined."
    )


def unlikely(model: CompiledModel, action: Action, chance: float) -> Forbidden:
    """Refuse to recommend an action that is probably forbidden."""
    return Forbidden(
        f"The reward {model.reward_name!r} is probably -inf for each action: the likeliest to be "
        f"allowed, {action}, has a chance of {chance:.2g}. Gather more rows, or offer more actions."
    )


def overflowed(model: CompiledModel, actions: Sequence[Action]) -> ValueError:
    """Refuse to compare rewards that are plus infinity."""
    return ValueError(
        f"The reward {model.reward_name!r} is inf for {' and '.join(map(str, actions[:2]))} under "
        "some draws, so the actions cannot be compared. If it overflows, narrow the prior, rescale "
        "the columns or maximise its logarithm."
    )


def is_written_to_forbid(model: CompiledModel) -> bool:
    """Whether the reward's graph holds an infinity."""
    reward = model.graph.forecast(model.reward_name)
    constants = (each.data for each in ancestors([reward]) if isinstance(each, TensorConstant))
    return any(np.isinf(constant).any() for constant in constants)


def logarithm(model: CompiledModel) -> Native:
    """Compile the log of the reward, in a form that is finite where exponentials overflow."""
    if model not in _LOGARITHMS:
        reward = model.graph.forecast(model.reward_name)
        _LOGARITHMS[model] = model.native_reward(pt.switch(reward > 0, _log_size(reward), -np.inf))
    return _LOGARITHMS[model]


def _log_size(value: Variable) -> Variable:
    inner = unwrap(value)
    name = scalar_name(inner) if inner.type.shape == value.type.shape else None
    inputs = inner.owner.inputs if name else []
    if name == "Exp":
        return inputs[0]
    if name == "Second":
        return pt.second(inputs[0], _log_size(inputs[1]))
    if name == "Switch":
        return pt.switch(inputs[0], *map(_log_size, inputs[1:]))
    if name == "Mul":
        return pt.add(*map(_log_size, inputs))
    if name == "TrueDiv":
        return _log_size(inputs[0]) - _log_size(inputs[1])
    if name == "Pow":
        return _log_size(inputs[0]) * inputs[1]
    return pt.log(abs(value.astype("float64")))


def ranks(rewards: Array, logs: Array) -> Array:
    """Replace one draw's rewards by numbers in their order, with overflows in that of ``logs``."""
    finite = np.unique(rewards, return_inverse=True)[1].astype(float)
    beyond = np.unique(np.where(rewards == np.inf, logs, -np.inf), return_inverse=True)[1]
    return np.where(rewards == -np.inf, -np.inf, finite + beyond)
