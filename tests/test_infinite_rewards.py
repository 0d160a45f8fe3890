"""Minus infinity forbids an action, and an overflow never decides a ranking."""

from functools import cache
from types import SimpleNamespace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import integrate, stats

import ppts
from ppts import experiments as ex
from ppts.loop.standings import chances_of_best
from ppts.rules import NAMED
from tests.chance import ERRORS, shares_agree

ALL_RULES = list(NAMED)
REWARDS = {
    # Each is of the action x, the context cap and the slope b.
    "capped": lambda x, cap, b: pt.switch(x <= cap, b * x, -np.inf),
    "log of zero": lambda x, cap, b: b * x + pt.log((x <= cap).astype("float64")),
    "risky": lambda x, cap, b: pt.switch(b * x < cap, x, -np.inf),
    "exponential": lambda x, cap, b: (5 - x) * pt.exp(800 + b * x),
    "sum": lambda x, cap, b: pt.exp(800 + b * x) + 1,
    "required": lambda x, cap, b: pt.switch(pt.eq(x, cap), np.inf, b * x),
    "huge": lambda x, cap, b: 1e308 * pt.tanh(b * x + x / 4),
    "root": lambda x, cap, b: b * pt.sqrt(x - cap),
}
LISTED, RANGE = {"x": [3.0, 2.0, 1.0]}, {"x": ppts.Interval(1, 3)}


@cache
def blank(reward):
    with pm.Model() as model:
        x, cap, y = (pm.Data(name, np.empty(0)) for name in ("x", "cap", "y"))
        b = pm.Normal("b")
        pm.Normal("o", b * x, observed=y)
        pm.Deterministic("reward", REWARDS[reward](x, cap, b))
    return ppts.Agent(model, LISTED, context=["cap"])


def agent_for(reward, **changes):
    return blank(reward).clone(seed=0, **changes)


def cap(value, count=None):
    return {"cap": value if count is None else [value] * count}


def shares_of(decisions):
    return np.bincount([decision.index for decision in decisions], minlength=3) / len(decisions)


@pytest.mark.parametrize("floor", [0, 0.2])
@pytest.mark.parametrize("rule", ALL_RULES)
@pytest.mark.parametrize("reward", ["capped", "log of zero"])
def test_no_rule_or_floor_plays_a_forbidden_action(reward, rule, floor):
    agent = agent_for(reward, rule=rule, floor=floor)
    agent.observe({"x": [30.0], "cap": [99.0], "y": [30.0]})
    first = 0.5 if rule == "top_two" else 1 - floor
    chances = np.array([0, first, 1 - first])
    np.testing.assert_allclose(agent.propensities(cap(2, 1)), [chances])
    decisions = [*agent.ask_batch(cap(2, 300), propensity=True), agent.ask(cap(2), propensity=True)]
    assert shares_agree(shares_of(decisions), chances, 301)
    assert max(abs(each.propensity - chances[each.index]) for each in decisions) < 1e-3
    assert agent.ask(cap(1)).action == {"x": 1}


@pytest.mark.parametrize("reward", ["capped", "log of zero"])
def test_summaries_leave_out_a_forbidden_action(reward):
    agent = agent_for(reward)
    assert shares_agree(agent.probability_best(cap(2)).values, [0, 0.5, 0.5], 4000)
    forbidden, *others = agent.expected_loss(cap(2))
    assert forbidden == np.inf
    np.testing.assert_allclose(others, stats.norm.pdf(0), atol=ERRORS * 0.584 / 4000**0.5)
    top = agent.ask_top(2, cap(2), propensity=True)
    assert sorted((each.index, each.propensity) for each in top) == [(1, 1), (2, 1)]
    agent.observe({"x": [30.0], "cap": [99.0], "y": [30.0]})
    assert agent.recommend(cap(2)) == {"x": 2}
    assert 1.95 < agent.recommend(cap(2), actions=RANGE)["x"] <= 2
    assert 2.1 - 1e-6 < agent.ask(cap(2.1), actions=RANGE).action["x"] <= 2.1


CALLS = {
    "ask": lambda agent: agent.ask(cap(0)),
    "interval": lambda agent: agent.ask(cap(0), actions=RANGE),
    "propensity": lambda agent: agent.ask(cap(0), propensity=True),
    "ask_batch": lambda agent: agent.ask_batch({"cap": [3, 0, 3]}),
    "ask_top": lambda agent: agent.ask_top(2, cap(1)),
    "probability_best": lambda agent: agent.probability_best(cap(0)),
    "propensities": lambda agent: agent.propensities(cap(0, 1)),
    "expected_loss": lambda agent: agent.expected_loss(cap(0)),
    "recommend": lambda agent: agent.recommend(cap(0)),
    "plot": lambda agent: ppts.plot_belief(agent, context=cap(0)),
}


@pytest.mark.parametrize("rule", ALL_RULES)
@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("reward", ["capped", "log of zero"])
def test_a_call_with_nothing_allowed_is_refused_and_changes_nothing(reward, call, rule):
    agent, twin = (agent_for(reward, rule=rule) for _ in "12")
    with pytest.raises(ValueError, match=r"reward.* is -inf"):
        CALLS[call](agent)
    assert not agent.pending
    later, expected = (each.ask_batch(cap(3, 20)) for each in (agent, twin))
    assert [each.id for each in later] == [each.id for each in expected]
    if reward == "capped":
        assert [(d.action, dict(d.draw)) for d in later] == [
            (d.action, dict(d.draw)) for d in expected
        ]


@pytest.mark.parametrize("floor", [0, 0.1])
def test_decisions_follow_the_posterior_given_that_something_is_allowed(floor):
    agent, allowed = agent_for("risky", floor=floor), stats.norm.cdf(0.3 / np.array([3, 2, 1]))
    allowed /= allowed[-1]
    # Between two cuts the same actions are allowed, and the first of them is the best.
    spans = np.diff(allowed, prepend=0)
    chances = floor * allowed + spans * (1 - floor * np.array([3, 2, 1]))
    for decisions in agent.ask_batch(cap(0.3, 3000)), [agent.ask(cap(0.3)) for _ in range(3000)]:
        assert all(each.draw["b"] * each.action["x"] < 0.3 for each in decisions)
        assert shares_agree(shares_of(decisions), chances, 3000)
    assert shares_agree(agent.propensities(cap(0.3, 1))[0], chances, 1200)
    assert shares_agree(agent.probability_best(cap(0.3)).values, spans, 2400)
    assert all(d.draw["b"] < 0.15 for _ in range(50) for d in agent.ask_top(2, cap(0.3)))


def test_the_recommendation_is_the_action_least_often_forbidden_if_that_is_seldom():
    assert agent_for("risky").recommend(cap(2)) == {"x": 1}
    assert agent_for("risky", rule="greedy").ask(cap(2)).action == {"x": 1}
    assert agent_for("risky").recommend(cap(99)) == {"x": 3}
    with pytest.raises(ValueError, match="probably -inf for each action"):
        agent_for("risky").recommend(cap(-1))


def test_the_search_weighs_every_listed_choice_at_a_forbidden_edge():
    with pm.Model() as model:
        x, k, y = (pm.Data(name, np.empty(0)) for name in "xky")
        pm.Normal("o", pm.Normal("b") * x, observed=y)
        pm.Deterministic("reward", pt.switch(x < 0.5, x + k, -np.inf))
    agent = ppts.Agent(model, {"k": np.arange(60.0), "x": ppts.Interval(0, 1)}, seed=0)
    for decision in agent.ask_batch(5):
        assert decision.action == {"k": 59, "x": pytest.approx(0.5, abs=1e-6)}


def test_a_budget_is_not_spent_where_it_is_forbidden():
    with pm.Model() as model:
        u, v, y = (pm.Data(name, np.empty(0)) for name in "uvy")
        pm.Normal("o", pm.Normal("b") * u, observed=y)
        pm.Deterministic("reward", pt.switch(u < 0.37, 2 * u + v, -np.inf))
    agent = ppts.Agent(model, {("u", "v"): ppts.Budget(1)}, seed=0)
    assert 0.37 - 1e-6 < agent.ask().action["u"] < 0.37
    assert 0.3 < agent.recommend()["u"] < 0.37


def test_an_exponential_that_overflows_is_ranked_by_its_logarithm():
    agent, x = agent_for("exponential"), np.array(LISTED["x"])
    for decision in [*agent.ask_batch(cap(0, 50)), agent.ask(cap(0))]:
        assert decision.index == np.argmax(np.log(5 - x) + decision.draw["b"] * x)
    for _ in range(10):
        top = agent.ask_top(3, cap(0))
        order = np.argsort(-np.log(5 - x) - top[0].draw["b"] * x)
        assert [each.index for each in top] == order.tolist()
        decision = agent.ask(cap(0), actions=RANGE)
        peak = np.clip(5 - 1 / max(decision.draw["b"], 1e-9), 1, 3)
        assert decision.action["x"] == pytest.approx(peak, abs=1e-4)
    chances = -np.diff(stats.norm.cdf([np.inf, np.log(3 / 2), np.log(4 / 3), -np.inf]))
    assert shares_agree(agent.probability_best(cap(0)).values, chances, 4000)


@pytest.mark.parametrize("call", CALLS)
def test_any_other_overflow_is_named(call):
    agent = agent_for("sum")
    with pytest.raises(ValueError, match=r"reward.* is inf"):
        CALLS[call](agent)
    assert not agent.pending


def test_a_single_infinite_reward_is_the_best():
    agent = agent_for("required")
    assert agent.ask(cap(2)).index == agent.ask_top(2, cap(2))[0].index == 1
    assert agent.probability_best(cap(2)).tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match=r"is inf for \{'x': 2.0\}"):
        agent.expected_loss(cap(2))


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_rewards_whose_sum_would_overflow_are_averaged():
    agent = agent_for("huge")
    agent.observe({"x": [3.0], "cap": [0.0], "y": [1.5]})
    law, x = stats.norm(0.45, 0.1**0.5), np.array(LISTED["x"])

    def loss(b, power):
        return (np.tanh((b + 0.25) * x).max() - np.tanh((b + 0.25) * x)) ** power * law.pdf(b)

    mean, square = (integrate.quad_vec(loss, -3, 4, args=(power,))[0] for power in (1, 2))
    error = np.abs(agent.expected_loss(cap(0)).values / 1e308 - mean)
    assert (error < ERRORS * np.sqrt((square - mean**2) / 4000)).all()
    assert agent.recommend(cap(0)) == agent.clone(rule="greedy").ask(cap(0)).action == {"x": 3}


@pytest.mark.parametrize("call", ["ask_top", "expected_loss", "recommend"])
def test_an_undefined_reward_is_named_in_a_list_and_passed_over_in_an_interval(call):
    agent = agent_for("root")
    with pytest.raises(ValueError, match=r"NaN for \{'x': 1.0\}"):
        getattr(agent, call)(*[1] * (call == "ask_top"), cap(1.5))
    assert agent.recommend(cap(1.5), actions=RANGE)["x"] >= 1.5


extreme = st.sampled_from([-np.inf, -1.7e308, -1.0, 0.0, 1e-300, 2.0, 1e200, 1.7e308])


@pytest.mark.filterwarnings("error::RuntimeWarning")
@settings(max_examples=200, deadline=None, derandomize=True)
@given(st.lists(st.tuples(extreme, extreme, extreme), min_size=1, max_size=5), st.integers(1, 50))
def test_every_rule_gives_chances_and_none_to_an_action_that_is_always_forbidden(draws, number):
    rewards = np.array([draw for draw in draws if max(draw) > -np.inf] or [(0.0, -np.inf, 0.0)])
    turn = SimpleNamespace(rewards=rewards.copy, number=number)
    for chances in chances_of_best(rewards, 0.1), *(r.chances(turn) for r in NAMED.values()):
        assert chances.sum() == pytest.approx(1)
        assert chances.min() >= 0
        assert not chances[(rewards == -np.inf).all(axis=0)].any()


def test_regret_is_against_the_best_allowed_action_and_a_forbidden_one_is_named():
    options = {"rounds": 20, "runs": 3, "seed": 0, "contexts": pd.DataFrame(cap(2.0, 1))}
    result = ppts.simulate(agent_for("capped"), **options)
    slope, x = result["truth"]["b"], result["actions"]["x"]
    regret = np.maximum(slope, 2 * slope) - slope * x
    np.testing.assert_allclose(result["regret"]["instant"], regret.transpose(*x.dims), atol=1e-12)
    assert np.isfinite(result["regret"]["simple"]).all()
    with pytest.raises(ex.RunError, match="true reward is -inf"):
        ppts.simulate(ex.Uniform(), ex.Belief(agent_for("capped")), **options)


def test_an_off_policy_estimate_gives_no_weight_to_forbidden_actions():
    log = pd.DataFrame({"x": [3.0, 2.0, 1.0] * 100, "cap": 1.0, "propensity": 1 / 3})
    log["y"] = np.where(log["x"] == 1, np.arange(300) % 2, 50.0)
    estimates = ppts.live.evaluate(agent_for("capped", floor=0.1), log, reward="y")
    assert estimates.loc["ips", "estimate"] == pytest.approx(0.5)
    with pytest.raises(ValueError, match="finite reward"):
        ppts.live.evaluate(agent_for("capped"), log.assign(y=1e308), reward="y")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_a_plot_ends_where_actions_are_forbidden():
    ax = ppts.plot_belief(agent_for("capped"), context=cap(2), actions=RANGE)
    x, mean = ax.lines[0].get_data()
    assert (np.isfinite(mean) == (x <= 2)).all()
    bars = ax.collections[-1].get_paths()[0].vertices
    assert bars[bars[:, 1] > 0, 0].max() < 2.05
    plt.close("all")
