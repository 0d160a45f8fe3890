"""Threads, forks, pickles, backups and large batches."""

import shutil
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import cloudpickle
import numpy as np
import pymc as pm
import pytest

import ppts
from ppts.loop import learner
from tests.live.test_durability import pytestmark, received, start  # noqa: F401


@pytest.fixture
def threads():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-6)
    with ThreadPoolExecutor(4) as pool:
        yield pool
    sys.setswitchinterval(usual)


def arms(count, first=0):
    with pm.Model() as model:
        arm, y = pm.Data("arm", np.empty(0, int)), pm.Data("y", np.empty(0, int))
        rate = pm.Beta("rate", 1, 1, shape=count)
        pm.Bernoulli("o", rate[arm - first if first else arm], observed=y)
    return ppts.Agent(model, {"arm": range(first, first + count)})


def test_threads_that_share_an_agent_lose_no_row(banners, threads):
    def play(_):
        for _ in range(1500):
            decision = banners.ask()
            banners.tell(decision, decision.id % 2)

    list(threads.map(play, range(4)))
    log = banners.log
    assert sorted(log["id"]) == list(range(6000))
    assert (log["clicked"] == log["id"] % 2).all()


def test_threads_that_share_only_a_model_refuse_just_the_invalid_rows(threads):
    agent = arms(3, first=1)

    def count_stored(arm):
        own = agent.clone()
        for _ in range(150):
            with pytest.raises(ValueError, match="computes -1") if arm == 0 else nullcontext():
                own.observe({"arm": [arm], "y": [1]})
        return len(own.history)

    assert list(threads.map(count_stored, [1, 2, 0, 0])) == [150, 150, 0, 0]


def test_threads_that_retry_one_request_get_one_decision(banners, tmp_path, threads):
    studies = [ppts.Study(banners, tmp_path / "study.db") for _ in range(4)]
    ids = list(threads.map(lambda study: [study.ask(key=key).id for key in range(15)], studies))
    assert ids == [list(range(15))] * 4


def test_copies_draw_apart_unless_there_is_a_seed(banners):
    def first_draws(agent):
        agent.tell(agent.ask(), 1)
        forks = [start(lambda send: send(agent.ask().draw["rate"][0])) for _ in range(2)]
        copies = [cloudpickle.loads(cloudpickle.dumps(agent)) for _ in range(2)]
        drawn = [each.ask().draw["rate"][0] for each in (agent, *copies)]
        return {*drawn, *(received(receiver)[0] for _, receiver in forks)}

    assert len(first_draws(arms(3))) == 5
    assert len(first_draws(banners)) == 1


def test_a_copy_of_an_open_studys_file_holds_every_row(banners, tmp_path):
    study = ppts.Study(banners, tmp_path / "study.db")
    for count in range(1, 4):
        study.tell(study.ask(), 1)
        backup = shutil.copy(study.path, tmp_path / f"{count}.db")
        assert len(ppts.Study(banners, backup).history) == count


def test_a_study_whose_file_was_restored_asks_to_be_opened_again(banners, tmp_path):
    study = ppts.Study(banners, tmp_path / "study.db")
    decision, backup = study.ask(), study.path.read_bytes()
    study.tell(decision, 1)
    study.close()
    study.path.write_bytes(backup)
    with pytest.raises(ValueError, match="earlier copy"):
        study.tell(decision, 0)
    assert [d.id for d in ppts.Study(banners, study.path).pending] == [decision.id]


def test_open_decisions_hold_no_draws_and_a_large_batch_can_still_show_each(monkeypatch):
    monkeypatch.setattr(learner, "PIECE", 10_000)
    agent = arms(1000)
    agent.ask(), agent.ask_batch(2)
    tracemalloc.start()
    for _ in range(300):
        agent.ask()
    decisions = agent.ask_batch(300)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * 1000 * 8 / 2
    agent.tell_batch(decisions, [1] * 300)
    rates = np.array([decision.draw["rate"] for decision in decisions])
    assert rates.argmax(axis=1).tolist() == [decision.index for decision in decisions]
    assert len(set(rates[:, 0])) == 300
