"""Every way of asking follows the rule, which may be the user's own."""

import numpy as np
import pytest

import ppts
from tests.chance import shares_agree


class Fixed:
    def __init__(self, *chances):
        self.given = chances

    def chances(self, turn):
        return self.given


class Spy:
    """Takes the first candidate, and notes what it was shown."""

    def __init__(self):
        self.seen = []

    def chances(self, turn):
        names = turn.actions["banner"].tolist()
        self.seen.append((turn.number, names, len(turn.history), len(turn.pending)))
        assert turn.rewards(5).shape == turn.predict("click", 5).shape == (5, len(names))
        return np.arange(len(names)) == 0


def test_a_users_rule_gets_the_floor_and_exact_propensities(keep, banners):
    agent, chances = keep(banners.clone(rule=Fixed(0.75, 0.25, 0), floor=0.2)), [0.5, 0.3, 0.2]
    decisions = agent.ask_batch(600, propensity=True)
    indices = [decision.index for decision in decisions]
    assert shares_agree(np.bincount(indices) / 600, chances, 600)
    assert [d.propensity for d in decisions] == pytest.approx(np.take(chances, indices))
    np.testing.assert_allclose(agent.propensities(2), [chances] * 2)


def test_a_rule_sees_the_record_and_what_ask_top_has_left(banners):
    agent = banners.clone(rule=(spy := Spy()))
    agent.tell(agent.ask_batch(2)[0], 1)
    assert [decision.action["banner"] for decision in agent.ask_top(2)] == ["A", "B"]
    every = ["A", "B", "C"]
    assert spy.seen == [(0, every, 0, 0), (1, every, 0, 1), (2, every, 1, 1), (3, every[1:], 1, 2)]


def test_the_clock_goes_on_when_a_study_is_reopened(banners, tmp_path):
    agent = banners.clone(rule=(spy := Spy()))
    for _ in range(3):
        ppts.Study(agent, tmp_path / "study.db").ask()
    assert [number for number, *_ in spy.seen] == [0, 1, 2]


@pytest.mark.parametrize(("rule", "ranking"), [("greedy", "ACB"), ("bayes_ucb", "CAB")])
def test_ask_top_ranks_by_the_rule(keep, banners, rule, ranking):
    agent = keep(banners.clone(rule=rule))
    agent.observe({"banner": ["A", "B"] * 500, "clicked": [1, 0] * 350 + [0, 1] * 150})
    agent.ask_batch(50)
    for _ in range(10):
        assert "".join(decision.action["banner"] for decision in agent.ask_top(3)) == ranking


@pytest.mark.parametrize("chances", [(1, 0), (1, 1, 1), (2, -1, 0), (np.nan, 1, 0), "abc"])
def test_chances_that_are_none_are_refused(banners, chances):
    agent = banners.clone(rule=Fixed(*chances))
    with pytest.raises(ValueError, match=r"The rule Fixed gave.*3 numbers"):
        agent.ask()
    assert agent.pending == []
