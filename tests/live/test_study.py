import sqlite3
from contextlib import closing

import cloudpickle
import numpy as np
import pandas as pd
import pytest

import ppts
from ppts import Study
from ppts.samplers.exact import ArmsBelief
from ppts.storage import sql
from ppts.storage.schema import FORMAT
from tests.chance import EACH_COMPARISON, ERRORS

SOMEONE = {"traits": np.array([1.0, -0.5])}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "study.db"


def draws(study, count=3):
    return [study.ask().draw["rate"].tolist() for _ in range(count)]


def test_history_and_pending_decisions_survive_reopening(banners, path):
    with Study(banners, path) as study:
        decisions = study.ask_batch(12)
        for decision in decisions[:1:-1]:
            study.tell(decision, decision.id % 2)
        history = study.history
    assert history["banner"].tolist() == [d.action["banner"] for d in decisions[:1:-1]]
    reopened = Study(banners, path)
    pd.testing.assert_frame_equal(reopened.history, history)
    kept = [(d.id, d.action, d.index, d.propensity) for d in reopened.pending]
    assert kept == [(d.id, d.action, d.index, d.propensity) for d in decisions[:2]]
    reopened.tell(0, 1)
    assert reopened.ask().id == 12
    assert len(banners.history) == len(banners.pending) == 0


def test_opening_is_one_update_of_the_belief(banners, path, monkeypatch):
    study = Study(banners, path)
    for decision in study.ask_batch(20):
        study.tell(decision, 1)
    sizes = []
    monkeypatch.setattr(ArmsBelief, "update", lambda belief, rows: sizes.append(len(rows)))
    Study(banners, path).ask()
    assert sizes == [20]


def test_feedback_counts_once_across_openings(banners, path):
    one, other = Study(banners, path), Study(banners, path)
    decision = one.ask()
    other.tell(decision.id, 1)
    with pytest.raises(ValueError, match="already told"):
        one.tell(decision, 0)
    assert one.history["clicked"].tolist() == [1]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda study: study.tell(0, 2), "support"),
        (lambda study: study.tell(0, 0.7), "0.7"),
        (lambda study: study.tell(0, float("nan")), "clicked"),
        (lambda study: study.tell(0, 1, action={"banner": "D"}), "'A', 'B', 'C'"),
        (lambda study: study.tell(7, 1), "not this study's"),
        (lambda study: study.tell(10**30, 1), "not this study's"),
        (lambda study: study.tell(0.5, 1), "whole number"),
        (lambda study: study.tell(ppts.Decision(0, {"banner": "D"}), 1), "not this study's"),
        (lambda study: study.observe({"banner": ["A", "A"], "clicked": [1, 2]}), "Row 1"),
        (lambda study: study.observe({"id": [0], "banner": ["A"], "clicked": [1]}), "id 0"),
        (lambda study: study.ask_batch(10**9), "limit of 100,000"),
        (lambda study: study.ask(actions={"banner": ["A"] * 100_001}), "limit of 100,000"),
    ],
)
def test_a_refused_call_changes_nothing(banners, path, call, message):
    study = Study(banners, path)
    study.ask()
    with pytest.raises(ValueError, match=message):
        call(study)
    for view in study, Study(banners, path):
        assert len(view.history) == 0
        assert [decision.id for decision in view.pending] == [0]


def test_a_study_stops_at_its_limit_of_rows(banners, path, monkeypatch):
    monkeypatch.setattr(sql, "MAX_ROWS", 2)
    study = Study(banners, path)
    study.observe({"banner": ["A", "B"], "clicked": [1, 0]})
    with pytest.raises(ValueError, match="limit of 2"):
        study.tell(study.ask(), 1)


def test_a_log_with_ids_is_imported_once(banners, path):
    (log := path.with_suffix(".csv")).write_text(
        "id,banner,clicked,propensity\n7,A,1,0.5\nx,B,0,\n"
    )
    Study(banners, path).observe(ppts.live.read_log(log, banners).finished)
    study = Study(banners, path)
    with pytest.raises(ValueError, match="already has the id 7"):
        study.observe(pd.DataFrame({"id": [8.0, 7.0], "banner": "A", "clicked": 1}))
    assert study.history.to_dict("list") == {"banner": ["A", "B"], "clicked": [1, 0]}
    np.testing.assert_array_equal(study.log["propensity"], [0.5, np.nan])


def test_an_agents_rows_start_the_study_once(banners, path):
    informed = banners.clone()
    informed.observe({"banner": ["A", "B"], "clicked": [1, 0]})
    study = Study(informed, path)
    study.tell(study.ask(), 1)
    assert len(Study(informed, path).history) == len(Study(banners, path).history) == 3
    informed.observe({"banner": ["C"], "clicked": [0]})
    with pytest.raises(ValueError, match="not the first rows"):
        Study(informed, path)


def test_a_revised_prior_with_a_new_arm(banners, make_banners, path):
    study = Study(banners, path)
    study.observe({"banner": ["A"] * 8, "clicked": [0] * 8})
    waiting = study.ask(actions={"banner": ["B"]})
    larger = Study(make_banners(("D", "C", "B", "A"), successes=3.0), path)
    larger.tell(waiting, 1)
    rate = larger.posterior(draws=3000)["posterior"]["rate"]
    error = rate.mean(("chain", "draw")) - [3 / 4, 3 / 4, 4 / 5, 3 / 12]
    assert (abs(error) < ERRORS * rate.std(("chain", "draw")) / np.sqrt(12_000)).all()
    larger.tell(larger.ask(actions={"banner": ["D"]}), 1)
    with pytest.raises(ValueError, match=r"keeps every arm.*'D'"):
        Study(banners, path)


def test_other_columns_are_refused(banners, shop, path):
    Study(banners, path).close()
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"has the columns.*banner.*price"):
        Study(shop, path)
    assert path.read_bytes() == before


def test_no_opening_or_copy_repeats_anothers_draws(make_banners, banners, path):
    first = Study(banners.clone(seed=1), path)
    seen = draws(first)
    copies = [cloudpickle.loads(cloudpickle.dumps(first)) for _ in range(2)]
    for study in first, *copies, *(Study(banners.clone(seed=1), path) for _ in range(2)):
        seen += draws(study)
    assert len(np.unique(seen)) == np.size(seen)


def test_the_seed_fixes_a_new_study_however_it_is_looked_at(banners, tmp_path):
    plain, watched, other = (
        Study(banners.clone(seed=seed), tmp_path / f"{name}.db")
        for name, seed in enumerate([1, 1, 2])
    )
    Study(banners, watched.path).probability_best()
    watched.recommend()
    assert draws(plain) == draws(watched) != draws(other)


def test_outcomes_that_arrive_apart_in_different_openings(shop, path):
    study = Study(shop, path)
    early, late = study.ask_batch([SOMEONE] * 2)
    study.tell(early, {"sold": 40, "visitors": 100})
    study.tell(late, {"sold": 0, "returned": 0})
    reopened = Study(shop, path)
    [waiting] = reopened.pending
    np.testing.assert_array_equal(waiting.context["traits"], SOMEONE["traits"])
    reopened.ask(SOMEONE)
    with pytest.raises(ValueError, match="already told"):
        reopened.tell(waiting, {"sold": 41})
    with pytest.raises(ValueError, match="support"):
        reopened.tell(waiting, {"returned": 41})
    study.tell(waiting.id, {"returned": 10})
    for view in reopened, Study(shop, path):
        counts = view.history[["visitors", "sold", "returned"]]
        assert counts.to_numpy().tolist() == [[100, 40, 10], [1, 0, 0]]
    regret = [d.draw["regret"] for d in reopened.ask_batch([SOMEONE] * 400)]
    assert abs(np.mean(regret) - 11 / 42) < ERRORS * np.std(regret) / np.sqrt(400)


def test_propensities_are_kept_where_they_apply(banners, shop, tmp_path):
    study = Study(banners, tmp_path / "finite.db")
    kept, changed = study.ask(), study.ask(actions={"banner": ["A", "B"]})
    study.tell(kept, 1)
    study.tell(changed, 1, action={"banner": "C"})
    assert study.log["id"].tolist() == [0, 1]
    np.testing.assert_array_equal(study.log["propensity"], [kept.propensity, np.nan])
    assert all(0 < decision.propensity <= 1 for decision in study.ask_top(2))
    continuous = Study(shop, tmp_path / "continuous.db")
    decision = continuous.ask(SOMEONE, actions={"price": ppts.Interval(0, 5)})
    assert decision.propensity is None
    assert continuous.pending[0].action == decision.action


def test_a_studys_log_judges_another_policy(banners, path):
    study, rng = Study(banners.clone(floor=0.15), path), np.random.default_rng(0)
    rates = {"A": 0.2, "B": 0.5, "C": 0.8}
    for _ in range(6):
        for decision in study.ask_batch(200):
            study.tell(decision, int(rng.random() < rates[decision.action["banner"]]))
    expert = banners.clone(floor=0.1)
    expert.observe({"banner": list("ABC") * 100, "clicked": [0, 0, 1] * 100})
    for policy, value in ("uniform", 0.5), (expert, 0.1 * 0.2 + 0.1 * 0.5 + 0.8 * 0.8):
        table = ppts.live.evaluate(
            policy, study.log, reward="clicked", actions=banners.actions, level=1 - EACH_COMPARISON
        )
        assert ((table["low"] < value) & (value < table["high"])).all()
    replayed = ppts.live.replay(banners, study.log, reward="clicked").loc["replay"]
    assert replayed["low"] > 0.5


def test_a_newer_format_is_refused(banners, path):
    Study(banners, path).close()
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"PRAGMA user_version = {FORMAT + 1}")
    with pytest.raises(ValueError, match="Upgrade ppts"):
        Study(banners, path)


@pytest.mark.parametrize("content", [b"\n", b"banner,clicked\nA,1\n", bytes(range(256)) * 40, None])
def test_a_file_that_is_no_study_is_left_alone(banners, path, content):
    if content is None:
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("CREATE TABLE customers (name)")
    else:
        path.write_bytes(content)
    before = path.read_bytes()
    with pytest.raises(ValueError, match="not a ppts study"):
        Study(banners, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_a_truncated_study_and_a_missing_folder(banners, path):
    Study(banners, path).close()
    path.write_bytes(path.read_bytes()[:5000])
    with pytest.raises(ValueError, match="damaged"):
        Study(banners, path)
    with pytest.raises(OSError, match="folder exists"):
        Study(banners, path.parent / "absent" / "study.db")
