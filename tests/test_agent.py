"""The ask and tell loop, as users call it."""

import arviz as az
import cloudpickle
import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import ppts
from ppts.truth import draw_truths
from tests.samplers.oracles import ERRORS, beta_arms, columns, follows, gamma_arms, regression
from tests.zoo import agent_for


@pytest.fixture(scope="module")
def shop():
    """Labelled arms in another order than their coord, a labelled context, and an exposure."""
    with pm.Model(
        coords={"colours": ["red", "green", "blue"], "sites": ["north", "south"]}
    ) as model:
        colour, site, visitors, sold = (
            pm.Data(name, np.empty(0, dtype=int)) for name in ("colour", "site", "visitors", "sold")
        )
        rate = pm.Beta("rate", 1, 1, dims=("sites", "colours"))
        pm.Deterministic("best", rate.max(axis=1), dims="sites")
        pm.Binomial("sales", visitors, pm.Deterministic("p", rate[site, colour]), observed=sold)
    context, exposure = {"site": ["south", "north"]}, {"visitors": 10}
    return ppts.Agent(model, {"colour": ["blue", "red"]}, context=context, exposure=exposure)


def shares(agent, count=900):
    return (
        np.bincount([agent.ask().index for _ in range(count)], minlength=agent.actions.size) / count
    )


def test_labels_take_the_positions_of_their_coord(shop):
    agent = shop.clone(seed=0)
    rows = {"colour": ["blue", "red", "green"], "site": ["south"] * 3, "sold": [900, 100, 990]}
    agent.observe(pd.DataFrame(rows | {"visitors": 1000, "note": "ignored"}))
    decision = agent.ask({"site": "south"})
    assert (decision.action, decision.index) == ({"colour": "blue"}, 0)
    assert decision.draw["rate"][1] == pytest.approx([0.1, 0.99, 0.9], abs=0.05)
    other = agent.ask({"site": "south"}, actions={"colour": ["red", "green"]})
    assert (other.action, other.index) == ({"colour": "green"}, 1)
    agent.tell(other.id, 3, action={"colour": "red"})
    agent.tell(decision, {"sold": 40, "visitors": 50})
    assert agent.history.iloc[3:].values.tolist() == [
        ["red", "south", 10, 3],
        ["blue", "south", 50, 40],
    ]
    assert agent.pending == []


def test_posterior_and_predict_carry_dims_and_labels(shop):
    agent = shop.clone(seed=0)
    agent.observe({"colour": ["red"], "site": ["north"], "visitors": [98], "sold": [19]})
    posterior = agent.posterior(500, 2)["posterior"]
    assert set(posterior.data_vars) == {"rate", "best"}
    assert follows(
        posterior["rate"].sel(sites="north", colours="red").values.ravel(), stats.beta(20, 80).cdf
    )
    np.testing.assert_array_equal(posterior["best"], posterior["rate"].max("colours"))
    assert agent.posterior(5, per_row=["p"])["posterior"]["p"].shape == (4, 5, 1)
    assert len(az.summary(agent.posterior())) == 8
    sales = agent.predict(context={"site": "north"})
    assert sales.dims == ("chain", "draw", "action")
    assert follows(sales.sel(action="red").values.ravel() / 10, stats.beta(20, 80).cdf)
    assert float(agent.predict(context={"site": "north"}, var="p").max()) < 1
    assert "exact" in repr(agent)
    assert "visitors" in repr(agent)


SOUTH = {"site": "south"}
ROW = {"colour": ["red"], "site": ["south"], "sold": [1]}
MISTAKES = [
    (lambda agent, open: agent.ask(), "lacks 'site'"),
    (lambda agent, open: agent.ask(SOUTH | {"age": 3}), "no column 'age'"),
    (lambda agent, open: agent.ask({"site": "west"}), "'west'.*'north', 'south'"),
    (lambda agent, open: agent.ask(SOUTH, actions={"colour": ["pink"]}), "'pink'.*'red'"),
    (lambda agent, open: agent.ask(SOUTH, actions={"size": [1]}), "columns"),
    (lambda agent, open: agent.ask_batch(10**9), "batch holds"),
    (lambda agent, open: agent.tell(open, np.nan), "'sold' cannot take nan"),
    (lambda agent, open: agent.tell(open, None), "'sold' cannot take nan"),
    (lambda agent, open: agent.tell(open, 1.7), "'sold' cannot take 1.7"),
    (lambda agent, open: agent.tell(open, "1"), "'sold' cannot take '1'"),
    (lambda agent, open: agent.tell(open, [1, 2]), "'sold'.*one number"),
    (lambda agent, open: agent.tell(open, 11), "sold=11 is outside the support.*visitors=10"),
    (lambda agent, open: agent.tell(open, -1), "sold=-1 is outside the support"),
    (lambda agent, open: agent.tell(open, {"sold": 1, "cost": 2}), "'cost'"),
    (lambda agent, open: agent.tell(open, 1, action={"colour": 0}), "known labels"),
    (lambda agent, open: agent.tell(0, 1), "already told"),
    (lambda agent, open: agent.tell(99, 1), "not this agent's"),
    (lambda agent, open: agent.observe(ROW | {"sold": [1, 2]}), "lengths"),
    (lambda agent, open: agent.observe({"colour": ["red"], "sold": [1]}), "lack.*'site'"),
    (
        lambda agent, open: agent.observe({k: v * 2 for k, v in ROW.items()} | {"sold": [1, 12]}),
        "Row 1",
    ),
    (lambda agent, open: agent.posterior(draws=0), "at least 1"),
    (lambda agent, open: agent.clone(model=None), "cannot change"),
]


@pytest.mark.parametrize(("mistake", "message"), MISTAKES)
def test_a_refused_call_changes_nothing(shop, mistake, message):
    agent, twin = shop.clone(seed=1), shop.clone(seed=1)
    for each in (agent, twin):
        each.tell(each.ask(SOUTH), 2.0)
        each.ask(SOUTH)
    with pytest.raises(ValueError, match=message):
        mistake(agent, agent.pending[0])
    assert [decision.id for decision in agent.pending] == [1]
    pd.testing.assert_frame_equal(agent.history, twin.history)
    ours, theirs = agent.ask(SOUTH), twin.ask(SOUTH)
    assert (ours.id, ours.draw["rate"].tolist()) == (theirs.id, theirs.draw["rate"].tolist())


@pytest.mark.parametrize("arm", [7, -1, 0.5])
def test_an_index_out_of_range_is_refused(arm):
    with pytest.raises(ValueError, match=f"'arm' cannot take {arm}"):
        beta_arms().clone().observe({"arm": [arm], "y": [1]})
    with pytest.raises(ValueError, match=f"'arm' cannot take {arm}"):
        beta_arms().clone().ask(actions={"arm": [0, arm]})


@pytest.mark.parametrize("hour", [8, 17])
def test_a_computed_index_out_of_range_is_refused(hour):
    with pytest.raises(ValueError, match=f"hour={hour}"):
        agent_for("random_walk").observe({"hour": [hour], "y": [1]})


def test_another_agents_decision_is_refused():
    ours, theirs = beta_arms().clone(), beta_arms().clone()
    ours.ask(actions={"arm": [0]})
    with pytest.raises(ValueError, match="another agent's"):
        ours.tell(theirs.ask(actions={"arm": [1]}), 1)


def test_whole_floats_count_and_exposure_defaults():
    agent = gamma_arms().clone(seed=0)
    agent.tell(agent.ask(), 2.0)
    assert agent.history[["days", "y"]].values.tolist() == [[1, 2]]


def test_arms_share_one_draw_and_ties_are_broken_at_random():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        pm.Normal("response", pm.Normal("theta") + x, 1, observed=y)
    agent = ppts.Agent(model, {"x": [0, 0.01]}, seed=0)
    assert shares(agent).tolist() == [0, 1]
    error = np.sqrt(2 / 9 / 900)
    assert shares(agent.clone(actions={"x": [1, 1, 1]})) == pytest.approx(1 / 3, abs=ERRORS * error)


def test_the_mean_is_maximised_and_not_a_rate():
    with pm.Model() as model:
        arm, y = columns()
        pm.Exponential("wait", pm.Gamma("rate", 1, 1, shape=2)[arm], observed=y)
    agent = ppts.Agent(model, {"arm": [0, 1]}, seed=0)
    agent.observe({"arm": [0, 1] * 50, "y": [10.0, 1.0] * 50})
    assert shares(agent, 100).tolist() == [1, 0]


def test_vector_actions_keep_their_axes_and_their_values():
    agent, arms = regression().clone(seed=0), np.arange(15.0).reshape(5, 3)
    agent.observe({"x": np.tile(np.eye(3), (50, 1)), "y": np.ones(150)})
    decision = agent.ask(actions={"x": arms})
    arms[:] = 0
    agent.tell(decision, 1.0)
    assert decision.index == 4
    assert agent.history["x"].iloc[-1].tolist() == decision.action["x"].tolist() == [12, 13, 14]
    twin = regression().clone()
    twin.observe(agent.history)
    np.testing.assert_array_equal(np.stack(twin.history["x"]), np.stack(agent.history["x"]))
    with pytest.raises(ValueError, match=r"shape \(3,\)"):
        agent.ask(actions={"x": arms.T})


def test_the_best_point_of_an_interval_is_that_of_the_draw():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        pm.Normal("response", pm.Normal("slope") * x - x**2 / 2, 1, observed=y)
    agent = ppts.Agent(model, {"x": ppts.Interval(-1, 2)}, seed=0)
    for decision in agent.ask_batch(200):
        assert decision.index is None
        assert decision.action["x"] == pytest.approx(
            np.clip(decision.draw["slope"], -1, 2), abs=1e-6
        )
    grid, alone = agent.clone(seed=1).predict(), agent.clone(seed=1).predict({"x": [0.5]})
    np.testing.assert_allclose(grid.sel(action=0.5), alone.sel(action=0.5))


@pytest.mark.parametrize("sampler", ["exact", "mcmc"])
def test_only_the_seed_decides(sampler):
    def play(look):
        agent, draws = beta_arms().clone(sampler=sampler, seed=3), []
        for round in range(30):
            np.random.seed(look + round)  # noqa: NPY002
            decisions = [agent.ask(), agent.ask(propensity=bool(look and round == 9))]
            for decision in decisions:
                agent.tell(decision, round % 2)
                if look and round % 10 == 0:
                    (
                        agent.posterior(5),
                        agent.predict(draws=5),
                        agent.recommend(),
                        agent.clone().ask(),
                    )
            if look and round == 15:
                agent = cloudpickle.loads(cloudpickle.dumps(agent))
            draws.append(decisions[0].draw["theta"].tolist())
        return draws

    assert play(0) == play(1)


def test_clones_draw_apart_and_leave_the_original_alone():
    agent = beta_arms().clone(seed=0)
    agent.tell(agent.ask(), 1)
    first, second = agent.clone(), agent.clone()
    assert first.model is agent.model
    assert first.ask().draw["theta"][0] != second.ask().draw["theta"][0]
    first.tell(first.pending[0], 0)
    assert (len(agent.history), len(first.history), agent.pending) == (1, 2, [])


def test_an_interrupted_draw_loses_nothing(monkeypatch):
    agent = beta_arms().clone(sampler="mcmc", seed=0)
    agent.ask()
    agent.observe({"arm": [0] * 300, "y": [1, 0, 0] * 100})

    def interrupt(*arguments):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("ppts.samplers.smc.markov.MarkovKernel.rejuvenate", interrupt)
        agent.ask()
    draws = np.array([decision.draw["theta"][0] for decision in agent.ask_batch(2000)])
    assert follows(draws, stats.beta(101, 201).cdf)


def test_outcomes_arrive_apart_and_a_missing_one_adds_no_likelihood():
    agent = agent_for("two_outcomes")
    decisions = agent.ask_batch(20, actions={"arm": ["A"]})

    def draws(name):
        return np.array([decision.draw[name][0] for decision in agent.clone().ask_batch(600)])

    for decision in decisions[:10]:
        agent.tell(decision, {"harmed": 0})
    for decision in decisions[10:]:
        # A cure is read with its harm, so it waits for it.
        agent.tell(decision, {"cured": 1})
    assert len(agent.pending) == len(agent.history) == 20
    assert follows(draws("harms"), stats.beta(1, 13).cdf)
    assert follows(draws("cures"), stats.uniform.cdf)
    with pytest.raises(ValueError, match="already told"):
        agent.tell(decisions[0], {"harmed": 1})
    agent.ask()
    for position, decision in enumerate(decisions):
        agent.tell(decision, {"cured": 0} if position < 10 else {"harmed": 0})
    cures = np.array([decision.draw["cures"][0] for decision in agent.ask_batch(600)])
    assert follows(cures, stats.beta(11, 11).cdf)
    assert len(agent.history) == 20


def test_a_simulated_outcome_feeds_the_next():
    rng = np.random.default_rng(0)
    truth = max(draw_truths(agent_for("two_outcomes"), 20, rng), key=lambda t: t.draw["harms"][0])
    outcomes = pd.DataFrame([truth.outcome(rng, {"arm": "A"}, None) for _ in range(3000)])
    for harmed, group in outcomes.groupby("harmed"):
        expected = truth.draw["cures"][0] * (1 - 0.5 * harmed)
        assert group["cured"].mean() == pytest.approx(
            expected, abs=ERRORS * 0.5 / len(group) ** 0.5
        )


def test_truths_respect_a_potential():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        theta = pm.Normal("theta")
        pm.Potential("no negatives", pm.math.switch(theta < 0, -np.inf, 0))
        pm.Normal("response", theta * x, 1, observed=y)
    truths = draw_truths(ppts.Agent(model, {"x": [1.0]}), 200, np.random.default_rng(0))
    assert follows(np.array([truth.draw["theta"] for truth in truths]), stats.halfnorm.cdf)


@pytest.mark.parametrize(
    ("rule", "expected"),
    [("greedy", [1, 0, 0]), ("bayes_ucb", [0, 1, 0]), ("top_two", [0.5, 0.5, 0])],
)
def test_rules(rule, expected):
    agent = beta_arms().clone(rule=rule, seed=0)
    agent.observe({"arm": [0] * 1000 + [2] * 1000, "y": [1] * 700 + [0] * 1300})
    agent.ask_batch(20)
    assert shares(agent, 400) == pytest.approx(expected, abs=ERRORS * 0.025)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("window", lambda agent: agent.clone(window=True)),
        ("discount", lambda agent: agent.clone(discount="0.9")),
        ("floor", lambda agent: agent.clone(floor=None)),
        ("seed", lambda agent: agent.clone(seed=1.5)),
        ("rule", lambda agent: agent.clone(rule=ppts.rules.Greedy)),
        ("propensity", lambda agent: agent.ask({"site": "south"}, propensity="no")),
        ("k", lambda agent: agent.ask_top(True, {"site": "south"})),
        ("draws", lambda agent: agent.posterior(draws=10.0)),
        ("particles", lambda _: ppts.samplers.MCMC(particles=20.5)),
        ("tune", lambda _: ppts.samplers.PyMC(tune=-1)),
        ("fold", lambda _: ppts.samplers.Laplace(fold="no")),
        ("points", lambda _: ppts.Interval(0, 1, 10.5)),
    ],
)
def test_an_argument_of_the_wrong_kind_is_named(shop, name, call):
    with pytest.raises(ValueError, match=f"^{name} is .*, but must be"):
        call(shop)
