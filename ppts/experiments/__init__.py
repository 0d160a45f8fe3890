"""Simulated experiments: policies, environments, and the regret of one in the other."""

from ppts.experiments.baselines import (
    UCB1,
    EpsilonGreedy,
    GridThompson,
    GridUCB,
    LinUCB,
    Uniform,
    Zooming,
)
from ppts.experiments.environments import Belief, Classification, Function
from ppts.experiments.problems import FailedRunWarning, RunError
from ppts.experiments.protocols import Environment, Policy, World
from ppts.experiments.simulation import load, simulate
from ppts.experiments.statistics import summary
from ppts.experiments.store import SettingsChanged
from ppts.experiments.wrappers import Batched, Delayed, Drift, Noisy, Switch

__all__ = [
    "UCB1",
    "Batched",
    "Belief",
    "Classification",
    "Delayed",
    "Drift",
    "Environment",
    "EpsilonGreedy",
    "FailedRunWarning",
    "Function",
    "GridThompson",
    "GridUCB",
    "LinUCB",
    "Noisy",
    "Policy",
    "RunError",
    "SettingsChanged",
    "Switch",
    "Uniform",
    "World",
    "Zooming",
    "load",
    "simulate",
    "summary",
]
