"""Labels reach the right positions, and no index or value reaches compiled code unchecked."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor
import pytensor.tensor as pt
import pytest

import ppts
from tests.samplers.oracles import beta_arms, columns


def labels_of(coords, dims, actions, held=()):
    with pm.Model(coords=coords) as model:
        first, second = (pm.Data(name, np.array(held, dtype=int)) for name in "ab")
        rate = pm.math.sigmoid(pm.Normal("level", dims=dims, shape=(3, 3)).T)
        pm.Bernoulli("click", rate[first, second], observed=pm.Data("y", np.zeros(len(held), int)))
    agent = ppts.Agent(model, actions)
    return ["".join(agent.model.columns[name].labels) for name in "ab"]


def test_each_column_takes_the_coord_of_its_own_axis():
    coords = {"banners": list("xyz"), "coupons": list("zyx")}
    actions = {"a": list("yx"), "b": list("yx")}
    assert labels_of(coords, ("banners", "coupons"), actions) == ["zyx", "xyz"]
    with pytest.raises(ValueError, match="different positions"):
        labels_of(coords, None, actions)


def test_a_misspelt_label_does_not_discard_the_coord():
    with pytest.raises(ValueError, match=r"cannot take \['w'\].*\['x', 'y', 'z'\]"):
        labels_of({"k": list("xyz"), "j": list("pqr")}, ("j", "k"), {"a": list("yxw"), "b": ["p"]})


def test_categorical_codes_are_not_read_in_another_order():
    actions = {"a": pd.Categorical(list("yx")), "b": list("xy")}
    assert labels_of({}, None, actions) == ["yx", "xy"]
    with pytest.raises(ValueError, match="order given"):
        labels_of({}, None, actions, held=[1, 0])


def scanned(theta, arm):
    return pytensor.map(lambda i, theta: theta[i], arm, theta, return_updates=False)


def indexed_by(pick, dtype=int, **arguments):
    with pm.Model() as model:
        arm, y = pm.Data("arm", np.empty(0, dtype)), pm.Data("y", np.empty(0))
        pm.Normal("response", pick(pm.Normal("theta", shape=3), arm), 1, observed=y)
    return ppts.Agent(model, {"arm": [0, 1]}, **arguments)


@pytest.mark.parametrize(
    ("pick", "dtype", "arm"),
    [
        (lambda theta, arm: pt.extra_ops.to_one_hot(arm, 3) @ theta, int, -1),
        (lambda theta, arm: pt.vectorize(lambda i: theta[i], "()->()")(arm), int, 3),
        (lambda theta, arm: theta[arm + pm.Bernoulli("shift", 0.5)], int, 2),
        (
            lambda theta, arm: scanned(theta, arm),
            int,
            3,
        ),
        (lambda theta, arm: theta[arm.astype(int)], float, 1.7),
    ],
)
def test_every_kind_of_index_is_checked(pick, dtype, arm):
    with pytest.raises(ValueError, match=r"arm|out of range"):
        indexed_by(pick, dtype)._offer({"arm": [arm]})


def test_a_context_may_lie_far_from_zero():
    with pm.Model() as model:
        arm, y = columns()
        year, age = pm.Data("year", np.empty(0, int)), pm.Data("age", np.empty(0))
        effect = pm.Normal("effect", shape=(5, 2))[year - 2020, arm]
        pm.Normal("response", effect * pt.log(age - 17), 1, observed=y)
    agent = ppts.Agent(model, {"arm": [0, 1]}, context=["year", "age"])
    with pytest.raises(ValueError, match="year=2025"):
        agent.ask({"year": 2025, "age": 30})


def test_keys_and_masked_cells_are_not_taken_for_data():
    rows = pd.DataFrame({"arm": [1, 1], "y": [1, 1]})
    with pytest.raises(ValueError, match="needs a list"):
        beta_arms().clone().observe(rows.to_dict())
    with pytest.raises(ValueError, match=r"Row 1.*'y' cannot take nan"):
        beta_arms().clone().observe({"arm": [1, 1], "y": np.ma.masked_equal([1, 0], 0)})


@pytest.mark.parametrize("transposed", [True, False])
def test_named_dimensions_get_no_closed_form_that_would_be_wrong(transposed):
    with pm.Model(coords={"i": range(2), "j": range(2)}) as model:
        model.add_coord("obs", length=0)
        arm = pmd.Data("arm", np.empty(0, dtype=int), dims="obs")
        centre = pmd.as_xtensor(np.array([0.0, 10.0]), dims=("i",)) if transposed else 0
        positive = {} if transposed else {"default_transform": pmd.transforms.LogTransform()}
        theta = pmd.Normal("theta", centre + 1, 1, dims=("i", "j"), **positive)
        y = pmd.Data("y", np.empty(0), dims="obs")
        pmd.Normal("response", theta.isel(i=arm, j=0), 1, observed=y)
    assert ppts.Agent(model, {"arm": [0, 1]}).sampler.name == "mcmc"


def test_rows_that_contradict_each_other_are_refused():
    with pm.Model() as model:
        arm, y = columns(integer_outcome=True)
        pm.Bernoulli("works", 1.0 * pm.Bernoulli("sound", 0.5, shape=2)[arm], observed=y)
    agent = ppts.Agent(model, {"arm": [0, 1]}, seed=0)
    agent.observe({"arm": [0], "y": [1]})
    with pytest.raises(ValueError, match="contradicts the earlier rows"):
        agent.observe({"arm": [0], "y": [0]})
    assert len(agent.history) == agent.ask().draw["sound"][0] == 1
