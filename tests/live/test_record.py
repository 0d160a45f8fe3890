"""The record means the same in every storage."""

import itertools
import json
import sys
import warnings
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

import ppts
from ppts import AlreadyTold, DecisionWithdrawn, Study, UnknownDecision
from tests.samplers.oracles import follows

NOW, SOMEONE = timedelta(0), {"traits": np.array([1.0, -0.5])}


def believed(agent):
    """Draws from the belief that decisions use, which are equal for equal closed forms."""
    with agent._current():
        return agent._learner.trials(5)


def state(agent):
    tables = agent.log.astype(str), agent.revisions.astype(str)
    return [table.to_numpy().tolist() for table in tables], [d.to_dict() for d in agent.pending]


def test_a_study_has_every_method_of_an_agent_and_no_version_of_its_own():
    public = {name for name in vars(ppts.Agent) if not name.startswith("_")}
    assert issubclass(Study, ppts.Agent)
    assert public.isdisjoint(vars(Study))


def test_follow_up_is_revised_again_and_again_and_the_old_values_are_kept(keep, shop):
    agent = keep(shop)
    first, second = agent.ask_batch([SOMEONE] * 2)
    agent.tell(first, {"sold": 1, "visitors": 10})
    agent.tell(second, {"sold": 0, "returned": 0})
    agent.tell(first, {"returned": 0})
    assert agent.revisions.empty
    for visitors in 20, 30:
        agent.revise(first.id, {"visitors": visitors, "sold": visitors // 10})
    shown = ["id", "visitors", "sold"]
    assert agent.log[shown].to_numpy().tolist() == [[0, 30, 3], [1, 1, 0]]
    assert agent.revisions[shown].to_numpy().tolist() == [[0, 10, 1], [0, 20, 2]]
    assert (agent.revisions["revised_at"] >= first.asked_at).all()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: a.tell(99, 1), UnknownDecision, "99"),
        (lambda a: a.revise("x", 1), UnknownDecision, "'x'"),
        (lambda a: a.withdraw(-1), UnknownDecision, "-1"),
        (lambda a: a.tell(ppts.Decision(2, {"banner": "D"}), 1), UnknownDecision, "another"),
        (lambda a: a.revise(ppts.Decision(0, {"banner": "D"}), 1), UnknownDecision, "another"),
        (lambda a: a.tell(0, 0), AlreadyTold, "use revise"),
        (lambda a: a.tell("row", 0), AlreadyTold, "use revise"),
        (lambda a: a.tell_batch([2, 0], [1, 1]), AlreadyTold, "Decision 0"),
        (lambda a: a.tell_batch([2, "2"], [1, 1]), AlreadyTold, "twice"),
        (lambda a: a.observe({"id": [9, 2.0], "banner": "AB", "clicked": 1}), ValueError, "list"),
        (lambda a: a.observe({"id": [2.0], "banner": ["A"], "clicked": [1]}), AlreadyTold, "id 2"),
        (lambda a: a.adopt(ppts.Decision("row", {"banner": "A"})), AlreadyTold, "id row"),
        (lambda a: a.adopt(ppts.Decision(9, {"banner": "D"})), ValueError, "'D'"),
        (lambda a: a.tell(1, 1), DecisionWithdrawn, "withdrawn"),
        (lambda a: a.revise(1, 1), DecisionWithdrawn, "withdrawn"),
        (lambda a: a.withdraw(1), DecisionWithdrawn, "withdrawn"),
        (lambda a: a.revise(2, 1), ValueError, "Use tell"),
        (lambda a: a.revise(0, 2), ValueError, "support"),
        (lambda a: a.revise(0, {"banner": "A"}), ValueError, "no outcome or exposure"),
        (lambda a: a.tell_batch([2, 3], [1, 2]), ValueError, "Row 1"),
        (lambda a: a.tell_batch([2, 3], [1]), ValueError, "one outcome for each"),
        (lambda a: a.tell(True, 1), ValueError, "whole number"),
        (lambda a: a.expire(7, 0), ValueError, "timedelta"),
        (lambda a: a.expire(NOW, 2), ValueError, "Decision 2.*support"),
        (lambda a: a.ask(key=0.5), ValueError, "key is 0.5"),
        (lambda a: a.ask_batch(2, key="first"), ValueError, "own key"),
    ],
)
def test_a_refusal_has_its_own_error_and_changes_nothing(keep, banners, call, error, message):
    agent = keep(banners)
    told, withdrawn, *_ = agent.ask_batch(4, key="first")
    agent.tell(told, 1)
    agent.withdraw(withdrawn)
    agent.observe({"id": ["row"], "banner": ["A"], "clicked": [1]})
    before, draws = state(agent), believed(agent)
    with pytest.raises(error, match=message):
        call(agent)
    assert state(agent) == before
    np.testing.assert_array_equal(believed(agent), draws)


def test_a_batch_is_told_from_a_table_with_outcomes_still_to_come(keep, shop):
    agent = keep(shop)
    decisions = agent.ask_batch([SOMEONE] * 2)
    table = pd.DataFrame({"Sold": [3, 4], "visitors": [10, 20], "returned": [None, 1]})
    agent.tell_batch(decisions, table)
    assert [decision.id for decision in agent.pending] == [0]
    agent.tell_batch(np.array([0]), [{"returned": 2}])
    told = agent.history[["visitors", "sold", "returned"]]
    assert told.to_numpy().tolist() == [[10, 3, 2], [20, 4, 1]]


def test_expire_closes_only_old_decisions_and_a_real_outcome_replaces_it_once(keep, banners):
    agent, then = keep(banners), datetime.now(UTC) - timedelta(days=8)
    for id in "old", "older":
        agent.adopt(ppts.Decision(id, {"banner": "A"}, asked_at=then))
    young = agent.ask()
    assert [agent.expire(timedelta(days=days), 0) for days in (9, 7, 7)] == [0, 2, 0]
    assert [decision.id for decision in agent.pending] == [young.id]
    agent.tell("older", 1)
    assert agent.log[["id", "clicked"]].to_numpy().tolist() == [["old", 0], ["older", 1]]
    with pytest.raises(AlreadyTold):
        agent.tell("older", 1)


def test_expire_assumes_only_the_outcomes_that_are_lacking(keep, shop):
    agent = keep(shop)
    partly, untold = agent.ask_batch([SOMEONE] * 2)
    agent.tell(partly, {"sold": 5, "visitors": 9})
    assert agent.expire(NOW, {"sold": 0, "returned": 0, "visitors": 7}) == 2
    agent.tell(partly, {"returned": 2})
    agent.tell(untold, {"sold": 3, "visitors": 4})
    told = agent.history[["visitors", "sold", "returned"]]
    assert told.to_numpy().tolist() == [[9, 5, 2], [4, 3, 0]]


def test_an_agent_that_is_told_only_conversions_says_so_until_the_rest_expire(keep, banners):
    agent = keep(banners)
    decisions = agent.ask_batch(500)
    assert agent.diagnose().ok
    agent.tell_batch(decisions[::50], [1] * 10)
    with pytest.warns(ppts.UntoldWarning, match="expire"):
        agent.recommend()
    assert [finding.check for finding in agent.diagnose().findings] == ["untold"]
    assert agent.expire(NOW, 0) == 490
    assert agent.history["clicked"].mean() == 0.02
    agent.ask_batch(500)
    with warnings.catch_warnings(action="error"):
        agent.recommend()


@pytest.mark.parametrize(
    "ask",
    [
        lambda agent, key: [agent.ask(SOMEONE, key=key)],
        lambda agent, key: agent.ask_batch([SOMEONE] * 3, key=key),
        lambda agent, key: agent.ask_top(2, SOMEONE, key=key),
    ],
)
def test_a_key_gives_the_same_decisions_again_even_once_they_are_told(keep, shop, ask):
    agent = keep(shop)
    first = ask(agent, "request")
    agent.tell(first[0], {"sold": 0, "returned": 0})
    for view in agent, agent.clone():
        assert [d.to_dict() for d in ask(view, "request")] == [d.to_dict() for d in first]
    assert ask(agent, "another")[0].id == len(first)
    with pytest.raises(ValueError, match="another context"):
        agent.ask({"traits": [0, 0]}, key="request")


def test_a_decision_travels_as_json_and_is_adopted(keep, shop):
    before = datetime.now(UTC)
    made = shop.ask_batch([SOMEONE] * 3, propensity=True)[-1]
    assert before <= made.asked_at <= datetime.now(UTC)
    sent, other = json.loads(json.dumps(made.to_dict())), keep(shop.clone())
    if not isinstance(other, Study):  # A clone has the open decisions already.
        sent["id"] = 7
    other.adopt(sent)
    assert other.pending[-1].to_dict() == sent
    assert other.ask(SOMEONE).id == sent["id"] + 1
    other.tell(sent["id"], {"sold": 1, "returned": 0})
    row = other.log.iloc[0]
    assert (row["price"], row["propensity"]) == (made.action["price"], made.propensity)
    assert row["asked_at"] == made.asked_at


def test_a_context_from_a_database_is_recognised_when_it_comes_back(keep, shop):
    agent, context = keep(shop), {"traits": [Decimal("0.1"), Decimal("0.3")]}
    first = agent.ask(context, key=1)
    assert agent.ask(context, key=1).id == first.id
    agent.tell(first, {"sold": 0, "returned": 0})
    agent.revise(first, {"sold": 1})


def test_imported_ids_are_shown_and_corrected_and_never_given_out(keep, banners):
    agent, ids = keep(banners), [3, "007", 2**62, None]
    agent.observe({"id": ids, "banner": list("ABCA"), "clicked": [1] * 4})
    assert agent.log["id"].tolist() == [3, "007", str(2**62), None]
    assert agent.ask().id == 4
    agent.revise(2**62, 0)
    agent.withdraw("3")
    assert agent.history.to_numpy().tolist() == [["B", 1], ["C", 0], ["A", 1]]
    with pytest.raises(ValueError, match=r"Row 1.*twice"):
        agent.observe({"id": ["9", 9], "banner": ["A", "A"], "clicked": [1, 1]})


@pytest.mark.parametrize("sampler", ["exact", "mcmc"])
def test_a_typing_error_leaves_the_draws_once_it_is_corrected(sampler):
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        pm.Normal("o", pm.Normal("b") * x, 1, observed=y)
    agent = ppts.Agent(model, {"x": [1.0]}, sampler=sampler, seed=0)
    for outcome in 1.0, 2000.0, 3.0, -5e4:
        agent.tell(agent.ask(), outcome)
    agent.ask()
    agent.revise(1, 2.0)
    agent.withdraw(3)
    assert follows([d.draw["b"] for d in agent.ask_batch(600)], stats.norm(1.5, 0.5).cdf)


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::ppts.samplers.SamplerWarning")
@pytest.mark.parametrize(
    ("sampler", "intercept", "size", "outcome"),
    [("exact", 0, 1e160, 1), ("exact", 1, 1e160, 1), ("mcmc", 1, 1, 1e99), ("laplace", 1, 1, 1e16)],
)
def test_an_absurd_row_stops_no_decision_and_leaves_no_trace(sampler, intercept, size, outcome):
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        mean = pm.Normal("b") * x
        pm.Normal("o", mean + pm.Normal("a") if intercept else mean, 1, observed=y)
    agent = ppts.Agent(model, {"x": [1.0]}, sampler=sampler, seed=0)
    agent.observe({"x": [size], "y": [outcome], "id": ["slip"]})
    agent.observe({"x": [1] * 9, "y": [2] * 9, "id": range(9)})
    for id in 0, "slip":
        assert np.isfinite(agent.ask(propensity=True).draw["b"])
        assert sampler != "laplace" or not agent.diagnose(100).ok
        agent.withdraw(id)
    precision = 8 + 1 / (1 + intercept)  # Of the sum of the coefficients.
    truth = stats.norm(16 / precision, precision**-0.5)
    assert follows([sum(d.draw.values()) for d in agent.ask_batch(600)], truth.cdf)


def test_a_clone_is_told_the_open_decisions_by_id(keep, banners):
    decision = (agent := keep(banners)).ask()
    (twin := agent.clone()).tell(decision.id, 1)
    assert twin.history.to_dict("records") == [decision.action | {"clicked": 1}]
    assert agent.history.empty


def test_the_revisions_of_one_call_are_in_the_order_of_the_rows(keep, banners):
    (agent := keep(banners)).ask_batch(2)
    agent.expire(NOW, 0)
    agent.tell_batch([1, 0], [1, 1])
    assert agent.revisions["id"].tolist() == [0, 1]


def test_a_retry_is_not_changed_by_what_became_of_the_first_answer(keep, banners):
    banner = (agent := keep(banners)).ask(key="a").action.pop("banner")
    assert agent.ask(key="a").action == {"banner": banner}


@pytest.mark.parametrize(
    ("imported", "named"), [(UUID(int=7), UUID(int=7)), (np.float32(1e7), 10**7), (-7.0, -7)]
)
def test_an_imported_row_is_found_by_its_id_in_any_form(keep, banners, imported, named):
    (agent := keep(banners)).observe({"banner": ["A"], "clicked": [1], "id": [imported]})
    agent.withdraw(named)
    assert agent.history.empty


def test_a_withdrawn_row_no_longer_rules_values_out():
    with pm.Model() as model:
        x, y = pm.Data("x", np.empty(0)), pm.Data("y", np.empty(0))
        pm.Uniform("o", 0, pm.Pareto("top", 3, 1) * x, observed=y)
    agent = ppts.Agent(model, {"x": [1.0]}, seed=0)
    for outcome in 0.5, 4.0:
        agent.tell(agent.ask(), outcome)
    assert agent.ask(propensity=True).draw["top"] > 4
    agent.withdraw(1)
    assert follows([d.draw["top"] for d in agent.ask_batch(600)], stats.pareto(4).cdf)


def test_no_call_stores_a_contradiction_and_one_from_an_earlier_prior_can_be_mended(tmp_path):
    def agent_with(chances):
        with pm.Model() as model:
            arm, y = pm.Data("arm", np.empty(0, int)), pm.Data("y", np.empty(0, int))
            pm.Bernoulli("reward", ppts.priors.finite("f", chances)(arm), observed=y)
        return ppts.Agent(model, {"arm": [0]}, seed=0)

    path, certain = tmp_path / "study.db", agent_with([[0.0], [1.0]])
    study = Study(certain, path)
    study.tell_batch(study.ask_batch(3)[:2], [1, 1])
    for call in (
        lambda: study.tell(2, 0),
        lambda: study.revise(1, 0),
        lambda: study.expire(NOW, 0),
        lambda: study.observe({"arm": [0], "y": [0]}),
    ):
        with pytest.raises(ValueError, match="contradicts"):
            call()
    Study(agent_with([[0.5], [1.0]]), path).tell(2, 0)
    for view in study, Study(certain, path):
        assert view.log["y"].tolist() == [1, 1, 0]
    study.withdraw(2)
    assert study.ask().id == 3


def interrupted(call, line):
    """Raise Ctrl-C at a line of the record's code; return whether the call got that far."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_globals["__name__"].startswith(("ppts.loop", "ppts.storage.memory")):
            return None
        if event == "line" and next(lines) == line:
            raise KeyboardInterrupt
        return trace

    usual = sys.gettrace()
    sys.settrace(trace)
    try:
        call()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(usual)
    return False


@pytest.mark.parametrize(
    "call",
    [
        lambda agent: agent.tell(2, 1),
        lambda agent: agent.tell_batch([2, 3], [1, 0]),
        lambda agent: agent.revise(0, 0),
        lambda agent: agent.withdraw(0),
    ],
)
def test_ctrl_c_leaves_a_change_whole_or_absent(banners, call):
    def summary(agent):
        draws, rows = believed(agent).tolist(), agent._learner.history.rows.tolist()
        storage = agent._record.storage
        ids = [source[0] for source in storage.sources(9)]
        return draws, rows, ids, len(storage.revisions()), [d.id for d in agent.pending]

    banners.tell_batch(banners.ask_batch(4)[:2], [1, 1])
    call(finished := banners.clone())
    allowed = summary(banners), summary(finished)
    for line in itertools.count():
        agent = banners.clone()
        assert agent.stats  # Starts its belief.
        if not interrupted(lambda: call(agent), line):  # noqa: B023
            break
        assert summary(agent) in allowed, line
    assert line > 20


STEPS = ["ask", "tell", "tell", "observe", "revise", "withdraw", "expire", "switch"]


@pytest.mark.parametrize("memory", [{}, {"window": 2}, {"discount": 0.5}], ids=str)
@settings(
    derandomize=True,
    deadline=None,
    max_examples=20,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 9)), min_size=8, max_size=20))
def test_any_order_of_calls_gives_the_rows_and_belief_of_a_plain_list(keep, banners, memory, steps):
    blank = banners.clone(**memory)
    agent = other = keep(blank.clone())
    waiting, rows, expired = {}, {}, set()
    for count, (step, number) in enumerate([("ask", 0), *steps]):
        clicked, known = number % 2, {"tell": [*waiting, *sorted(expired)], "revise": [*rows]}
        among = known.get(step, [*waiting, *rows])
        id = among[number % len(among)] if among else None
        if step == "ask":
            waiting |= {made.id: made.action["banner"] for made in agent.ask_batch(2)}
        elif step == "observe":
            agent.observe({"id": [f"row {count}"], "banner": ["B"], "clicked": [clicked]})
            rows[f"row {count}"] = ["B", clicked]
        elif step == "expire":
            assert agent.expire(NOW, 0) == len(waiting)
            rows |= {id: [banner, 0] for id, banner in waiting.items()}
            expired, waiting = expired | waiting.keys(), {}
        elif step == "switch" and isinstance(agent, Study):
            agent, other = Study(blank, agent.path) if clicked else other, agent
        elif step == "switch":
            agent = other = agent.clone()
        elif id is not None:
            expired.discard(id)
            banner = waiting.pop(id, None) or rows[id][0]
            if step == "withdraw":
                agent.withdraw(id)
                rows.pop(id, None)
            else:
                getattr(agent, step)(id, clicked)
                rows[id] = [banner, clicked]
    blank.observe(pd.DataFrame(list(rows.values()), columns=["banner", "clicked"]))
    for view in agent, other, agent.clone():
        assert view.log[["id", "banner", "clicked"]].to_numpy().tolist() == [
            [id, *row] for id, row in rows.items()
        ]
        assert [decision.id for decision in view.pending] == list(waiting)
        np.testing.assert_allclose(believed(view), believed(blank))
