"""A digest changes with whatever could change a run, and with nothing else."""

import functools
import os
import re
import subprocess
import sys
from collections import defaultdict
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.scalar as ps
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import Elemwise
from scipy import interpolate, special, stats

import ppts
from ppts import experiments as ex
from ppts.experiments.digest import digest
from ppts.model import fingerprint


def inner_graph(x, k):
    a, b = pt.matrix(), pt.matrix()
    return OpFromGraph([a, b], [(a - b, b - a)[k]])(x, x**2)


def composite(x, k):
    a = ps.float64()
    return Elemwise(ps.Composite([a], [a * (k + 2.0)]))(x)


def blockwise(x, k):
    a = pt.vector()
    return Blockwise(OpFromGraph([a], [a + k]), signature="(n)->(n)")(x)


def own_op(x, k):
    class Shift(Op):
        __props__ = ()

        def make_node(self, x):
            return Apply(self, [x], [x.type()])

        def perform(self, node, inputs, outputs):
            outputs[0][0] = inputs[0] + self.shift

    op = Shift()
    op.shift = k
    return op(x)


def generators(x, k):
    one, other = pm.Normal.dist(), pm.Normal.dist()
    return x + one - (one, other)[k]


GRAPHS = {
    "index": lambda x, k: x[:, k],
    "slice": lambda x, k: x[:: k + 1],
    "axis": lambda x, k: x.cumsum(axis=k),
    "shape": lambda x, k: x + np.arange(6.0).reshape([(2, 3), (3, 2)][k]),
    "dtype": lambda x, k: x + np.zeros(2, ["int64", "float64"][k]),
    "last digit": lambda x, k: x * (1 + k * 2.0**-52),
    "shared": lambda x, k: x * pytensor.shared(float(k), name="scale"),
    "property": lambda x, k: pt.linalg.solve_triangular(x, x, lower=bool(k)),
    "inner graph": inner_graph,
    "scan": lambda x, k: pytensor.scan(lambda row: row * (k + 2), [x], return_updates=False),
    "composite": composite,
    "blockwise": blockwise,
    "wrapped function": lambda x, k: pytensor.wrap_py([x.type], [x.type])(lambda a: a + k)(x),
    "own op": own_op,
    "generators": generators,
    "truncation": lambda x, k: x + pm.Truncated.dist((pm.Gamma, pm.Weibull)[k].dist(2, 2), 1, 3),
}


@pytest.mark.parametrize("name", GRAPHS)
def test_a_fingerprint_tells_graphs_apart_and_ignores_their_use(name):
    first, again, other = (GRAPHS[name](pt.matrix("x"), k) for k in (0, 0, 1))
    with pytensor.config.change_flags(cxx=""):
        pytensor.function(
            list(pytensor.graph.traversal.explicit_graph_inputs(again)), again, mode="FAST_COMPILE"
        )
    assert fingerprint.digest([first]) == fingerprint.digest([again]) != fingerprint.digest([other])


def agent(
    *, transform=pm.distributions.transforms.log, spread=1.0, rows=(), kind=ppts.Agent, **options
):
    def random(mean, rng, size):
        return rng.normal(mean, spread, size)

    with pm.Model() as model:
        arm, y = pm.Data("arm", np.zeros(len(rows), int)), pm.Data("y", np.array(rows, float))
        days = pm.Data("days", np.ones(len(rows)))
        mean = pm.HalfNormal("mean", shape=2, default_transform=transform)[arm] * days
        pm.CustomDist("o", mean, logp=lambda y, m: -((y - m) ** 2), random=random, observed=y)
        pm.Deterministic("reward", mean)
        pm.Deterministic("cost", -mean)
    return kind(model, **{"actions": {"arm": ["a", "b"]}, "exposure": {"days": 1}} | options)


class Stubborn(ppts.Agent):
    def tell(self, decision, outcome):
        self.withdraw(decision)


@functools.cache
def usual():
    return agent(seed=1)


@pytest.mark.parametrize(
    "change",
    [
        {"transform": None},
        {"spread": 2.0},
        {"rows": [0.5]},
        {"kind": Stubborn},
        {"actions": {"arm": ["b", "a"]}},
        {"exposure": {"days": 2}},
        {"reward": "cost"},
        {"floor": 0.1},
        {"rule": "greedy"},
        {"window": 9},
        {"discount": 0.9},
        {"sampler": ppts.samplers.MCMC(particles=100)},
    ],
    ids=lambda change: next(iter(change)),
)
def test_a_digest_sees_every_setting_of_an_agent(change):
    assert digest(agent(**change)) != digest(usual())


def test_a_digest_ignores_an_agents_seed_and_what_it_has_compiled():
    used = agent(seed=2)
    used.withdraw(used.ask())
    used.clone()
    assert digest(used) == digest(usual())


def named_tuple(k):
    class World(NamedTuple):
        level: float

        def expected(self):
            return self.level + k

    return World(1.0)


def mapping(k):
    class World(dict):
        def expected(self):
            return k

    return World(level=1)


def with_attribute(k):
    def mean(x):
        return x * mean.slope

    mean.slope = k
    return mean


def disguised(k):
    source = f"@functools.wraps(np.median)\ndef mean(x): return x + {k}"
    exec(source, scope := {"__name__": "__main__", "functools": functools, "np": np})
    return scope["mean"]


def in_a_package(k):
    package, module = type(sys)("trial"), type(sys)("trial.curves")
    package.curves, module.slope = module, k
    return eval("lambda x: trial.curves.slope * x", {"__name__": "__main__", "trial": package})


def holding_a_model(k):
    with pm.Model() as model:
        pm.Normal("level", k)
    return lambda: pm.draw(model["level"])


THINGS = {
    "named tuple": named_tuple,
    "mapping": mapping,
    "function attribute": with_attribute,
    "disguised": disguised,
    "package": in_a_package,
    "model": holding_a_model,
    "default": lambda k: defaultdict(lambda: k),
    "partial": lambda k: functools.partial(np.add, k),
    "ufunc": lambda k: (special.expit, special.ndtr)[k],
    "own ufunc": lambda k: np.frompyfunc(lambda x: x + k, 1, 1),
    "pattern": lambda k: re.compile("ab"[k]),
    "generator": lambda k: (day for day in range(k + 5)),
    "spline": lambda k: interpolate.CubicSpline([0, 1, 2], [0, k, 0]),
    "vectorised": lambda k: np.vectorize(abs, otypes=[(int, float)[k]]),
    "index": lambda k: pd.DataFrame({"x": [1, 2]}, index=[k, 5]),
    "categories": lambda k: pd.DataFrame({"x": pd.Categorical(["a"], ["a", "bc"[k]])}),
    "text": lambda k: pd.DataFrame({"x": ["a", "bc"[k]]}),
    "series": lambda k: pd.Series([1.0, k]),
    "time unit": lambda k: np.array([1], ("m8[ns]", "m8[ps]")[k]),
    "mask": lambda k: np.ma.array([1.0, 2.0], mask=[k, 0], fill_value=1.0),
    "frozen distribution": lambda k: stats.norm(k),
    "wrapper": lambda k: ex.Delayed(ex.Function(lambda x: x, ppts.theory.Gaussian(1)), k + 1),
}


@pytest.mark.parametrize("name", THINGS)
def test_a_digest_tells_environments_apart(name):
    first = digest(THINGS[name](0))
    stats.norm.rvs()  # It moves the generator that every frozen distribution holds.
    assert first == digest(THINGS[name](0)) != digest(THINGS[name](1))


def test_a_digest_sees_a_module_that_a_function_imports(tmp_path, monkeypatch):
    def mean(x):
        from trial_curves import slope

        return slope * x

    monkeypatch.syspath_prepend(tmp_path)
    found = []
    for slope in ("1", "1.0 + 1", "1"):
        (tmp_path / "trial_curves.py").write_text(f"slope = {slope}")
        found.append(digest(mean))
        del sys.modules["trial_curves"]
    assert found[0] == found[2] != found[1]


def everything():
    with pm.Model() as spline:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        pm.Normal("o", ppts.priors.spline("f", domain=(0, 1), sigma=1)(x), 1, observed=y)
    return [
        digest(usual()),
        digest(ppts.Agent(spline, {"x": ppts.Interval(0, 1)})),
        *(fingerprint.digest([build(pt.matrix("x"), 0)]) for build in GRAPHS.values()),
        *(digest(build(0)) for build in THINGS.values()),
    ]


@pytest.mark.slow
def test_digests_are_alike_in_every_process(request):
    code = "from tests.experiments.test_digest import everything; print(*everything())"
    variables = os.environ | {"PYTHONHASHSEED": "12345"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], env=variables, cwd=request.config.rootpath, text=True
    )
    assert printed.split() == everything()
