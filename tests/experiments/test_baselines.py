import numpy as np
import pytest

import ppts
from ppts import experiments as ex
from ppts.theory import Gaussian
from tests.chance import shares_agree
from tests.experiments.toys import RandomArms, assert_mean, assert_thompson_regret, bernoulli_arms

ARMS = {"arm": [0, 1, 2]}
UNIT = {"x": ppts.Interval(0, 1)}


def final_regret(policy, environment, rounds, runs):
    result = ppts.simulate(policy, environment, rounds=rounds, runs=runs, seed=0, thin=rounds)
    return result["regret"]["cumulative"].values[..., -1]


def teach(policy, arm, rewards):
    for reward in rewards:
        policy.tell(policy.ask(actions={"arm": [arm]}), reward)


def test_uniform_play_loses_the_average_gap():
    assert_mean(final_regret(ex.Uniform(), bernoulli_arms(0.1, 0.2, 0.9), 50, 100), 25)
    line = ex.Function(lambda x: x, Gaussian(1))
    assert_mean(final_regret(ex.Uniform(UNIT), line, 50, 60), 25)


def test_epsilon_greedy_explores_at_its_rate():
    policy = ex.EpsilonGreedy(ARMS, epsilon=0.3, seed=0)
    for arm in range(3):
        teach(policy, arm, [arm])
    assert shares_agree(np.mean([policy.ask().index != 2 for _ in range(4500)]), 0.2, 4500)


@pytest.mark.parametrize("kind", [ex.EpsilonGreedy, ex.UCB1, ex.GridThompson])
def test_ties_are_broken_at_random(kind):
    policy = kind(ARMS, seed=0)
    assert shares_agree(np.mean([policy.ask().index == 0 for _ in range(2500)]), 1 / 3, 2500)


def test_ucb1_follows_its_formula():
    policy, rng, rewards = ex.UCB1(ARMS, scale=0.5), np.random.default_rng(0), [[], [], []]
    for t in range(200):
        decision = policy.ask()
        if t >= 3:
            index = [np.mean(r) + 0.5 * np.sqrt(2 * np.log(t) / len(r)) for r in rewards]
            assert decision.index == np.argmax(index)
        rewards[decision.index].append(rng.random() + 0.1 * decision.index)
        policy.tell(decision, rewards[decision.index][-1])


@pytest.mark.parametrize(
    ("sigma", "chance"),
    # Beta(2, 1) beats Beta(1, 2) five times in six; N(1, 4) beats N(0, 4) at Phi(8 ** -0.5).
    [(None, 5 / 6), (2.0, 0.63816)],
)
def test_thompson_plays_an_arm_as_often_as_it_is_best(sigma, chance):
    policy = ex.GridThompson({"arm": ["low", "high"]}, sigma=sigma, seed=0)
    teach(policy, "high", [1])
    teach(policy, "low", [0])
    share = np.mean([policy.ask().action["arm"] == "high" for _ in range(6000)])
    assert shares_agree(share, chance, 6000)


@pytest.mark.slow
def test_thompson_has_the_known_regret():
    policy = ex.GridThompson()
    rates = 0.7, 0.8, 0.9
    assert_thompson_regret(final_regret(policy, bernoulli_arms(*rates), 1000, 900), rates)
    assert_thompson_regret(final_regret(policy, RandomArms(10), 1000, 600), 10)


@pytest.mark.parametrize("form", ["shared", "disjoint", "features"])
def test_linucb_follows_its_formula(form):
    rng = np.random.default_rng(0)
    features = (lambda a, c: np.kron(np.eye(3)[a["arm"]], c["x"])) if form == "features" else None
    policy = ex.LinUCB(ARMS, alpha=0.7, ridge=2.0, features=features, seed=0)
    X, y = np.empty((0, 6)), np.empty(0)
    for _ in range(60):
        if form == "shared":
            rows = rng.normal(size=(5, 6))
            decision = policy.ask(actions={"x": rows})
        else:
            x = rng.normal(size=2)
            rows, decision = np.kron(np.eye(3), x), policy.ask({"x": x})
        inverse = np.linalg.inv(X.T @ X + 2 * np.eye(6))
        upper = rows @ inverse @ X.T @ y + 0.7 * np.sqrt(np.diag(rows @ inverse @ rows.T))
        assert upper[decision.index] == pytest.approx(upper.max())
        X, y = np.vstack([X, rows[decision.index]]), np.append(y, rng.normal())
        policy.tell(decision, y[-1])


def test_zooming_keeps_everything_covered_and_crowds_near_the_peak():
    policy = ex.Zooming(UNIT, horizon=1500, lipschitz=2, scale=0.1, points=257, seed=0)
    rng, grid, told = np.random.default_rng(0), np.linspace(0, 1, 257), {}

    def covered(points):
        radii = 0.1 * np.sqrt(2 * np.log(1500) / (np.array([*map(len, told.values())]) + 1))
        return (2 * abs(np.subtract.outer(points, list(told))) <= radii).any(axis=-1)

    for _ in range(1500):
        decision = policy.ask()
        x = decision.action["x"]
        assert covered(grid).all() if x in told else not covered(x)
        told.setdefault(x, []).append(rng.normal(1 - 2 * abs(x - 0.3), 0.05))
        policy.tell(decision, told[x][-1])
    arms = np.array(list(told))
    assert (abs(arms - 0.3) < 0.1).sum() > 2 * (abs(arms - 0.8) < 0.1).sum()
    assert policy.recommend()["x"] == pytest.approx(0.3, abs=0.02)


def test_a_grid_spans_the_interval_and_reward_is_computed_from_the_outcome():
    policy = ex.GridUCB(UNIT, points=5, reward=lambda action, sold: action["x"] * sold)
    played = set()
    for _ in range(5):
        decision = policy.ask()
        played.add(decision.action["x"])
        policy.tell(decision, {"sold": decision.action["x"] < 0.8})
    assert played == {0, 0.25, 0.5, 0.75, 1} and policy.recommend() == {"x": 0.75}


def test_a_refused_outcome_changes_nothing_and_a_decision_is_told_once():
    policy = ex.GridThompson(ARMS)
    decision = policy.ask()
    for outcome, message in [(np.nan, "finite"), (2, "sigma="), ({"a": 1, "b": 1}, "reward=")]:
        with pytest.raises(ValueError, match=message):
            policy.tell(decision, outcome)
    policy.tell(decision, 1)
    with pytest.raises(ValueError, match="not yet told"):
        policy.tell(decision, 1)
    assert policy.counts.sum() == 1


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda: ex.UCB1(UNIT).ask(), "GridUCB"),
        (lambda: ex.UCB1().ask(), "actions is None"),
        (lambda: ex.EpsilonGreedy(epsilon=2), "epsilon is 2"),
        (lambda: ex.GridUCB(points=1), "points is 1"),
        (lambda: ex.LinUCB({"arm": ["a", "b"]}).ask(), "features="),
        (lambda: ex.LinUCB(UNIT).ask(), "finite set"),
        (lambda: ex.Zooming({"arm": ["a", "b"]}, horizon=9).ask(), "not labels"),
    ],
)
def test_bad_input_is_named(attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt()
