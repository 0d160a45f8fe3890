"""What copies of a model share, between threads and tasks, and what is let go."""

import copy
import gc
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import cloudpickle
import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest

import ppts
from ppts.model.immutable import Immutable
from ppts.model.native import GraphFunction, Native
from tests.samplers.oracles import columns


def played(sampler="exact"):
    with pm.Model() as model:
        arm, y = columns(integer_outcome=True)
        pm.Bernoulli("click", pm.Beta("rate", 1, 1, shape=3)[arm], observed=y)
    agent = ppts.Agent(model, {"arm": [0, 1, 2]}, sampler=sampler, seed=0)
    agent.tell(agent.ask(), 1)
    return agent


@pytest.mark.parametrize("sampler", ["exact", "mcmc"])
def test_a_process_compiles_a_model_once_however_often_it_is_sent(sampler, monkeypatch):
    sent, builds, counts = cloudpickle.dumps(played(sampler)), [], []
    for kind in Native, GraphFunction:
        monkeypatch.setattr(
            kind, "_build", lambda f, build=kind._build: builds.append(0) or build(f)
        )
    for _ in range(2):
        ppts.simulate(cloudpickle.loads(sent), rounds=3, runs=1, diagnostics=False)
        counts.append(len(builds))
        gc.collect()
    assert 0 < counts[0] == counts[1]


def test_a_discarded_agent_leaves_no_function_behind():
    agent = played()
    model = agent.model
    interpreted = weakref.ref(model.space._inspect._built[0].maker.fgraph)
    held = [weakref.ref(model), weakref.ref(model.reward._built), interpreted]
    del agent, model
    gc.collect()
    assert [each() for each in held] == [None] * 3


class Parcel(Immutable):
    _outlives_a_task = True


def test_a_process_keeps_only_the_latest_models_that_it_was_sent():
    held = [weakref.ref(cloudpickle.loads(cloudpickle.dumps(Parcel()))) for _ in range(40)]
    assert [each() is not None for each in held] == [False] * 8 + [True] * 32


def test_a_copy_of_a_model_has_attributes_of_its_own():
    model = played().model
    first, second = copy.copy(model), copy.copy(model)
    first.reward_name = "other"
    assert model.reward_name == second.reward_name == "click"
    received = cloudpickle.loads(cloudpickle.dumps([model, first]))
    assert [each.reward_name for each in received] == ["click", "other"]


def test_threads_that_share_a_function_each_get_their_own_result():
    x, compiler, interval = pt.dvector(), pytensor.config.cxx, sys.getswitchinterval()
    function = GraphFunction([x], [(x + 1) * 2 - x])

    def work(value):
        return {function(np.full(1, value))[0].item() for _ in range(500)}

    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(work, [0.0, 1.0, 2.0, 3.0])) == [{2}, {3}, {4}, {5}]
    finally:
        sys.setswitchinterval(interval)
    assert pytensor.config.cxx == compiler
