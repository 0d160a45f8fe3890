"""A row with a finite density has a finite gradient, and any other is refused with its cause."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from pytensor.graph.traversal import ancestors

import ppts
from ppts.model.gradient import with_gradient
from ppts.model.graphs import placeholder, scalar_name
from ppts.model.native import GraphFunction
from ppts.model.search import possible_start


def hill(w, x):
    return w[0] + w[1] / (1 + (w[2] / x) ** w[3])


MEANS = {
    "hill": hill,
    "power": lambda w, x: w[0] + (w[1] * x) ** w[2],
    "root": lambda w, x: w[0] + pt.sqrt(w[1] * x),
    "behind a switch": lambda w, x: w[0] + pt.switch(x > 0, w[1] * pt.log(x), 0),
    "shared by a good term": lambda w, x: (
        (own := w[(x > 1).astype(int)]) + pt.switch(x > 0, own / x, 0)
    ),
    "in a product of matrices": lambda w, x: (
        w[0] + pt.switch(x > 0, pt.stack([x, pt.log(x)], axis=1) @ w[1:3], 0)
    ),
    "overflow": lambda w, x: w[0] + 1 / (1 + pt.exp(w[1] * 2000 * (1 - x))),
}


@pytest.mark.parametrize("name", MEANS)
def test_the_gradient_at_a_dose_of_zero_is_that_of_the_density(name):
    w, x = placeholder("w", (4,)), placeholder("x", (None,))
    function = GraphFunction([w, x], with_gradient(-((MEANS[name](w, x) - 3) ** 2).sum(), [w]))
    point, doses = np.array([0.3, 0.7, 1.1, 0.6]), np.array([0.0, 0.5, 2.0])
    differences = [
        (function(point + step, doses)[0] - function(point - step, doses)[0]) / 2e-6
        for step in 1e-6 * np.eye(4)
    ]
    np.testing.assert_allclose(function(point, doses)[1], differences, rtol=1e-6, atol=1e-7)


def test_a_logistic_gradient_has_no_guard_along_the_rows():
    w, x, y = placeholder("w", (4,)), placeholder("x", (None, 4)), placeholder("y", (None,))
    logp = pm.logp(pm.Bernoulli.dist(pt.sigmoid(x @ w)), y.astype(int)).sum()
    guards = [v for v in ancestors(with_gradient(logp, [w])[1:]) if v.name == "finite or zero"]
    assert [(scalar_name(guard), guard.type.shape) for guard in guards] == [("Switch", (4,))]


def trial(likelihood, dtype=float):
    with pm.Model() as model:
        arm, x = pm.Data("arm", np.empty(0, int)), pm.Data("x", np.empty(0))
        level = pm.Deterministic("reward", pm.LogNormal("level", shape=2)[arm])
        likelihood(level, x, pm.Data("y", np.empty(0, dtype)))
    return ppts.Agent(model, {"arm": ["A", "B"]}, exposure={"x": 1.0}, sampler="pymc")


REFUSED = {
    "zero scale": (lambda m, x, y: pm.Normal("o", m, x, observed=y), 0, 1, "x", "sigma > 0"),
    "no mean": (lambda m, x, y: pm.Normal("o", pt.log(x), m, observed=y), -1, 1, "x", "NaN"),
    "negative": (lambda m, x, y: pm.Gamma("o", 2, m * x, observed=y), 1, -1, "y", "support"),
    "edge": (lambda m, x, y: pm.Gamma("o", m, x, observed=y), 1, 0, "y", "support"),
    "pole": (
        lambda m, x, y: pm.CustomDist("o", m, x, logp=lambda y, m, x: m * x / y, observed=y),
        *(1, 0, "y", "infinite"),
    ),
    "from nothing": (lambda m, x, y: pm.Gamma("o", x, m, observed=y), 0, 2, "y", "support"),
}


@pytest.mark.parametrize("name", REFUSED)
def test_an_impossible_row_is_refused_with_its_row_column_and_cause(name, tmp_path):
    likelihood, x, y, column, reason = REFUSED[name]
    with ppts.Study(trial(likelihood), tmp_path / "study.db") as study:
        with pytest.raises(ValueError, match=f"Row 1: .*{column}=.*{reason}") as got:
            study.observe({"arm": ["A", "B"], "x": [1, x], "y": [1, y]})
        assert got.value.column == column
        assert study.history.empty


@pytest.mark.slow
def test_a_row_that_needs_a_rare_discrete_value_is_taken():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0, int))
        pm.Binomial("seen", pm.Poisson("present", 5), x, observed=y)
    agent = ppts.Agent(model, {"x": [0.5, 0.9]}, sampler="pymc")
    agent.observe({"x": [0.9], "y": [40]})
    assert agent.history["y"].tolist() == [40]


@pytest.mark.slow
def test_a_start_is_found_where_each_row_needs_another_tail():
    with pm.Model() as model:
        arm, y = pm.Data("arm", np.arange(20)), pm.Data("y", np.full(20, 30.0))
        pm.Uniform("bid", 0, pm.HalfNormal("top", shape=20)[arm], observed=y)
    agent = ppts.Agent(model, {"arm": range(20)}, sampler="pymc")
    assert np.exp(possible_start(agent.model, agent._learner.rows)).min() > 30


def test_a_study_stores_no_row_that_contradicts_the_others(tmp_path):
    with pm.Model() as model:
        arm, y = pm.Data("arm", np.empty(0, int)), pm.Data("y", np.empty(0, int))
        pm.Bernoulli("works", 1.0 * pm.Bernoulli("sound", 0.5, shape=2)[arm], observed=y)
    with ppts.Study(ppts.Agent(model, {"arm": [0]}, seed=0), tmp_path / "study.db") as study:
        study.tell(study.ask(), 1)
        with pytest.raises(ValueError, match="contradicts the earlier rows"):
            study.tell(study.ask(), 0)
        with pytest.raises(ValueError, match="contradicts the earlier rows"):
            study.observe({"arm": [0], "y": [0]})
        assert len(study.history) == study.ask().draw["sound"][0] == 1
