"""Numbers that a coord holds reach the parameter that ArviZ shows under them."""

import numpy as np
import pandas as pd
import pymc as pm
import pymc.dims as pmd
import pytensor.tensor as pt
import pytest

import ppts
from ppts.live.logs import read_log


def shops(stores, sites=("north", "south"), held=()):
    with pm.Model(coords={"stores": stores, "sites": sites}) as model:
        store = pm.Data("store", np.array(held, dtype=int))
        site, y = (pm.Data(name, np.zeros(len(held), int)) for name in ("site", "y"))
        pm.Bernoulli(
            "sale", pm.Beta("rate", 1, 1, dims=("sites", "stores"))[site, store], observed=y
        )
    return model


def winners(agent):
    """Return the site and store of each rate that wins have raised."""
    means = agent.posterior()["posterior"]["rate"].mean(("chain", "draw")).to_series()
    return means.index[means > 0.9].tolist()


def wins(site, store):
    return {"site": [site] * 50, "store": [store] * 50, "y": [1] * 50}


@pytest.mark.parametrize(
    ("coord", "offered"),
    [
        ([1, 2, 3], [1, 2, 3]),
        ([1, 2, 3], pd.Categorical([1, 2])),
        ([30, 10, 20], [10, 20]),
        ([4.99, 9.99, 2.0], [9.99, 2]),
        ([-1, 0, 1], range(-1, 2)),
        ([0, 1, 4, 8, 16], [0, 1]),
        ([2, 0, 1], pd.Categorical([0, 1, 2])),
    ],
)
def test_an_action_teaches_the_parameter_of_its_label(coord, offered):
    agent = ppts.Agent(shops(coord), {"store": offered}, context={"site": ["north"]}, seed=0)
    agent.observe(wins("north", best := offered[0]))
    assert winners(agent) == [("north", best)]
    assert agent.recommend({"site": "north"}) == {"store": best}
    decision = agent.ask({"site": "north"}, actions={"store": [coord[2]]})
    agent.tell(decision, 0)
    assert agent.history["store"].tolist() == [best] * 50 + [coord[2]]
    with pytest.raises(ValueError, match=r"Row 1: .*'store' cannot take 77.*labels are"):
        agent.observe({"site": ["north"] * 2, "store": [best, 77], "y": [1, 1]})


@pytest.mark.parametrize("coord", [[1, 2, 3], [10, 20, 30], [0, 1, 2], list("abc")])
def test_numbers_that_can_only_be_positions_stay_positions(coord):
    agent = ppts.Agent(shops(coord), {"store": [0, 1, 2]}, context=["site"], seed=0)
    agent.observe(wins(1, 1))
    assert winners(agent) == [("south", coord[1])]
    assert agent.history["store"].tolist() == [1] * 50


@pytest.mark.parametrize(
    ("stores", "sites", "offered", "message"),
    [
        ([1, 2, 3], "ab", [1, 2], r"label 1 or the position 1.*pd.Categorical\(\[1, 2\]\)"),
        ([2, 0, 1], "ab", [0, 1, 2], "could mean the label"),
        ("abc", [1, 2], [0], r"could mean the label.*context=\{'site': \[1, 2\]\}"),
        ([10, 20, 30], "ab", [10, 21], r"cannot take \[21\]: it indexes 'stores'"),
    ],
)
def test_numbers_that_could_mean_either_are_refused(stores, sites, offered, message):
    with pytest.raises(ValueError, match=message):
        ppts.Agent(shops(list(stores), list(sites)), {"store": offered}, context=["site"])


def test_an_undeclared_context_takes_labels_and_positions_where_they_differ(tmp_path):
    agent = ppts.Agent(shops([1, 2, 3], [2031, 2030]), {"store": [1, 2, 3]}, context=["site"])
    (tmp_path / "log.csv").write_text("site,store,y\n" + "2030,1,1\n1,1.0,1\n" * 25)
    agent.observe(read_log(tmp_path / "log.csv", agent).finished)
    assert winners(agent) == [(2030, 1)]
    assert set(agent.history["site"]) == {2030}
    assert agent.ask({"site": 0}).context == agent.ask({"site": 2031}).context == {"site": 2031}


def test_starting_rows_hold_positions():
    settings = {"actions": {"store": [1, 2, 3]}, "context": ["site"]}
    agent = ppts.Agent(shops([1, 2, 3], held=[0, 2]), **settings)
    assert agent.history["store"].tolist() == [1, 3]
    with pytest.raises(ValueError, match=r"Row 1: .*'store' holds 3, but must hold positions"):
        ppts.Agent(shops([1, 2, 3], held=[1, 3]), **settings)


@pytest.mark.parametrize(
    "pick",
    [
        lambda level, store: level[1][store],
        lambda level, store: level.T[store, 0],
        lambda level, store: level.cumsum(axis=1)[0, store],
        lambda level, store: level.sum(axis=0)[store],
        lambda level, store: pt.extra_ops.to_one_hot(store, 3) @ level[0],
    ],
)
def test_a_coord_is_followed_through_the_model(pick):
    with pm.Model(coords={"sites": [7, 8], "stores": [3, 1, 2]}) as model:
        store, y = pm.Data("store", np.empty(0, int)), pm.Data("y", np.empty(0))
        pm.Normal("sales", pick(pm.Normal("level", dims=("sites", "stores")), store), 1, observed=y)
    agent = ppts.Agent(model, {"store": [1, 2, 3]}, sampler="pymc")
    assert agent.model.columns["store"].labels == (3, 1, 2)


def test_named_dimensions_take_numbers_as_labels():
    with pm.Model(coords={"stores": [3, 1, 2], "obs": []}) as model:
        store = pmd.Data("store", np.empty(0, dtype=int), dims="obs")
        level = pmd.Normal("level", dims="stores").isel(stores=store)
        pmd.Normal("sales", level, 1, observed=pmd.Data("y", np.empty(0), dims="obs"))
    assert ppts.Agent(model, {"store": [1, 2, 3]}).model.columns["store"].labels == (3, 1, 2)


def test_a_model_that_subtracts_for_itself_gets_the_numbers():
    with pm.Model(coords={"stores": [1, 2, 3]}) as model:
        store, y = pm.Data("store", np.empty(0, int)), pm.Data("y", np.empty(0, int))
        pm.Bernoulli("sale", pm.Beta("rate", 1, 1, dims="stores")[store - 1], observed=y)
    agent = ppts.Agent(model, {"store": [1, 2]}, seed=0)
    agent.observe({"store": [1] * 50, "y": [1] * 50})
    assert winners(agent) == [1]


def test_a_study_keeps_labels_when_their_positions_change(tmp_path):
    def agent(stores):
        return ppts.Agent(shops(stores), {"store": stores}, context={"site": ["north", "south"]})

    with ppts.Study(agent([1, 2, 3]), tmp_path / "study.db") as study:
        study.observe(wins("south", 1))
    with ppts.Study(agent([4, 3, 2, 1]), tmp_path / "study.db") as study:
        assert winners(study) == [("south", 1)]


def test_a_study_that_was_made_with_positions_keeps_their_meaning(tmp_path):
    path = tmp_path / "study.db"
    before = ppts.Agent(shops([1, 2, 3]), {"store": [0, 1, 2]}, context=["site"], seed=0)
    with ppts.Study(before, path) as study:
        study.observe(wins(1, 1))
        study.ask({"site": 0}, actions={"store": [2]})
    after = ppts.Agent(shops([1, 2, 3], [7, 8]), {"store": [1, 2, 3]}, context=["site"], seed=0)
    with ppts.Study(after, path) as study:
        assert winners(study) == [(8, 2)]
        [waiting] = study.pending
        assert (waiting.action, waiting.context) == ({"store": 3}, {"site": 7})
        study.tell(waiting, 0)
        study.tell(study.ask({"site": 8}, actions={"store": [1]}), 0)
        assert study.log["propensity"].tail(2).tolist() == [1, 1]
    with ppts.Study(before, path) as study:
        assert study.history[["store", "site"]].tail(3).values.tolist() == [[1, 1], [2, 0], [0, 1]]


def priced(value):
    with pm.Model(coords={"prices": [5, 10, 20]}) as model:
        price, y = pm.Data("price", np.empty(0, int)), pm.Data("y", np.empty(0, int))
        rate = pm.Beta("rate", 1, 1, dims="prices")
        pm.Bernoulli("sale", rate[price], observed=y)
        pm.Deterministic("reward", value(price) * rate[price])
    return model


def test_a_label_is_not_read_as_a_value():
    with pytest.raises(ValueError, match=r"take 5 for 0.*values\[price\].*\[5, 10, 20\]"):
        ppts.Agent(priced(lambda price: price), {"price": [5, 10, 20]})
    ppts.Agent(priced(lambda price: price), {"price": pd.Categorical([5, 10, 20])})
    mended = priced(lambda price: pt.constant([5, 10, 20])[price])
    agent = ppts.Agent(mended, {"price": [5, 10, 20]}, seed=0)
    agent.observe({"price": [5, 10, 20] * 200, "y": [1, 1, 1] * 100 + [0, 0, 0] * 100})
    assert agent.predict().mean(("chain", "draw")).values == pytest.approx([2.5, 5, 10], rel=0.03)


def indirect(pick, **coords):
    with pm.Model(coords=coords) as model:
        store, y = pm.Data("store", np.empty(0, int)), pm.Data("y", np.empty(0))
        pm.Normal("sales", pick(pm.Normal("level", dims="free"), store), 1, observed=y)
    return model


def with_reference(level, store):
    return (2 * pt.concatenate([[0.0], level]))[store]


@pytest.mark.parametrize(
    ("pick", "free"),
    [
        (with_reference, [2, 3]),
        (lambda level, store: level.reshape((-1,))[pt.clip(store, 0, 2)], [1, 2, 3]),
        (lambda level, store: level[pt.maximum(store, 0)], [1, 2, 3]),
        (lambda level, store: level[pt.switch(store < 3, store, 0)], [1, 2, 3]),
    ],
)
def test_an_indirect_index_needs_its_labels_declared(pick, free):
    model = indirect(pick, free=free, stores=[1, 2, 3])
    with pytest.raises(ValueError, match=r"could mean.*pd.Categorical\(\[1, 2\]\)"):
        ppts.Agent(model, {"store": [1, 2]})
    for offered, labels in (pd.Categorical([2, 3]), (1, 2, 3)), ([0, 1, 2], None):
        agent = ppts.Agent(model, {"store": offered}, sampler="pymc")
        assert agent.model.columns["store"].labels == labels


def test_a_joined_array_is_refused_only_where_labels_and_positions_differ():
    with pytest.raises(ValueError, match=r"labels \[None, 2, 3\].*a label for every position"):
        ppts.Agent(indirect(with_reference, free=[2, 3]), {"store": [1, 2]})
    agent = ppts.Agent(indirect(with_reference, free=[1, 2]), {"store": [1, 2]}, sampler="pymc")
    assert agent.model.columns["store"].labels is None


def compared(keys):
    return lambda level, store: pt.eq(store[:, None], np.array(keys)) @ level


def reached(agent, stores):
    """Return the position of the entry of level that each store's reward reads, or -1."""
    model = agent.model
    rows = model.rows.blank(len(stores))
    rows[:, :1] = model.columns["store"].encode(stores)
    levels = np.arange(model.space.size) + 1.0
    return (model.interpret(model.graph.expectation("sales"), levels, rows) - 1).tolist()


BY_POSITION = {
    "comparison": compared([0, 1, 2]),
    "identity": lambda level, store: pt.eye(3)[store] @ level,
    "one-hot": lambda level, store: pt.extra_ops.to_one_hot(store, 3) @ level,
    "nested": lambda level, store: level[pt.arange(3)[store]],
    "remainder": lambda level, store: level[store % 3],
    "switches": lambda level, store: sum(pt.where(pt.eq(store, j), level[j], 0) for j in range(3)),
}


@pytest.mark.parametrize("name", BY_POSITION)
def test_labels_that_a_model_would_take_for_positions_need_a_declaration(name):
    model = indirect(BY_POSITION[name], free=[1, 2, 3])
    with pytest.raises(ValueError, match=r"pd.Categorical\(\[1, 2\]\)"):
        ppts.Agent(model, {"store": [1, 2]})
    for offered in pd.Categorical([2, 3]), [0, 1, 2]:
        agent = ppts.Agent(model, {"store": offered}, sampler="pymc")
        assert reached(agent, list(offered)[-2:]) == [1, 2]


@pytest.mark.parametrize("pick", [compared([1, 2, 3]), lambda level, store: level[store - 1]])
def test_a_model_that_reads_labels_itself_is_not_given_positions(pick):
    model = indirect(pick, free=[1, 2, 3])
    with pytest.raises(ValueError, match=r"1 would reach no entry.*Give plain numbers"):
        ppts.Agent(model, {"store": pd.Categorical([2, 3])})
    assert reached(ppts.Agent(model, {"store": [2, 3]}, sampler="pymc"), [2, 3]) == [1, 2]


def test_dummies_beside_a_reference_level_reach_their_own_entries():
    model = indirect(compared([1, 2]), free=[2, 3])
    with pytest.raises(ValueError, match="2 would reach the entry of 3 along 'free'"):
        ppts.Agent(model, {"store": [1, 2, 3]})
    agent = ppts.Agent(model, {"store": pd.Categorical([1, 2, 3])}, sampler="pymc")
    assert reached(agent, [1, 2, 3]) == [-1, 0, 1]


def test_a_table_of_indices_is_read_by_the_labels_of_its_coord():
    def by_region(level, store):
        return level[pt.constant([0, 1, 0])[store]]

    model = indirect(by_region, free=["north", "south"], stores=[1, 2, 3])
    with pytest.raises(ValueError, match=r"indexes 'stores'.*could mean"):
        ppts.Agent(model, {"store": [1, 2]})
    for offered in pd.Categorical([1, 2]), [1, 2, 3]:
        assert reached(ppts.Agent(model, {"store": offered}, sampler="pymc"), [1, 2]) == [0, 1]


@pytest.mark.parametrize(
    ("pick", "free"),
    [
        (lambda level, store: level[(store > 0).astype(int)], [1, 2]),
        (lambda level, store: store[:, None] ** np.array([1, 2]) @ level, [1, 2]),
        (lambda level, store: level[pt.constant([0, 1, 2, 0, 1])[store]], [1, 2, 3]),
    ],
)
def test_numbers_that_are_no_labels_of_a_dim_stay_values(pick, free):
    agent = ppts.Agent(indirect(pick, free=free), {"store": [1, 2]}, sampler="pymc")
    assert agent.model.columns["store"].labels is None


def test_a_measurement_in_numbered_bins_stays_a_value():
    with pm.Model(coords={"bins": [1, 2, 3]}) as model:
        x, age, y = (pm.Data(name, np.empty(0)) for name in ("x", "age", "y"))
        level = pm.Normal("level", dims="bins")[pt.floor(age).astype(int)]
        pm.Normal("sales", x * level, 1, observed=y)
    agent = ppts.Agent(model, {"x": [-1.0, 1.0]}, context=["age"], sampler="pymc")
    assert agent.model.columns["age"].labels is None


def test_starting_rows_that_could_be_labels_need_a_declaration():
    model = shops([1, 2, 3], held=[1, 1])
    with pytest.raises(ValueError, match=r"'store' holds 1, which could mean.*agent.observe"):
        ppts.Agent(model, {"store": [1, 2, 3]}, context=["site"])
    agent = ppts.Agent(model, {"store": pd.Categorical([1, 2, 3])}, context=["site"])
    assert agent.history["store"].tolist() == [2, 2]
