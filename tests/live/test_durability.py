"""Crashes, full disks and company. Workers are forks, so that each starts with compiled code."""

import itertools
import multiprocessing
import os
import signal
import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import numpy as np
import pytest

from ppts import Study

pytestmark = [
    pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork"),
    pytest.mark.filterwarnings("ignore:.*use of fork:DeprecationWarning"),
]


@pytest.fixture
def path(banners, tmp_path):
    with Study(banners, tmp_path / "warm.db") as study:
        for decision in [*study.ask_batch(3), study.ask()]:
            study.tell(decision, 1)
        study.ask()
    return tmp_path / "study.db"


def start(work, *args):
    """Run `work(send, *args)` in a fork; return the process and the end to receive from."""
    context = multiprocessing.get_context("fork")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=work, args=(sender.send, *args), daemon=True)
    process.start()
    sender.close()
    return process, receiver


def received(receiver):
    messages = []
    with suppress(EOFError), receiver:
        while True:
            messages.append(receiver.recv())
    return messages


def write_forever(send, agent, path):
    send(("started", None))
    study = Study(agent, path)
    for _ in itertools.count():
        for decision in study.pending:
            study.tell(decision, decision.id % 2)
            send(("told", decision.id))
        for decision in study.ask_batch(3):
            send(("asked", (decision.id, decision.action["banner"])))


@pytest.mark.parametrize("kills", [10, pytest.param(100, marks=pytest.mark.slow)])
def test_a_killed_writer_loses_and_repeats_nothing(banners, path, kills):
    asked, told, rng = [], [], np.random.default_rng(0)
    for _ in range(kills):
        process, receiver = start(write_forever, banners, path)
        messages = [receiver.recv() for _ in range(rng.choice([1, 2, 8]))]
        time.sleep(rng.uniform(0, 0.03))
        process.kill()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        for kind, value in messages + received(receiver):
            {"asked": asked, "told": told, "started": []}[kind].append(value)

        with Study(banners, path) as study:
            log, pending = study.log, study.pending
        stored = [*zip(log["id"], log["banner"], strict=True)]
        stored += [(decision.id, decision.action["banner"]) for decision in pending]
        assert sorted(id for id, _ in stored) == list(range(len(stored)))
        assert len(stored) % 3 == 0, "half a batch was stored"
        assert set(asked) <= set(stored)
        assert set(told) <= set(log["id"])
        assert (log["clicked"] == log["id"] % 2).all()
    assert len(set(told)) == len(told) > 0
    assert len({id for id, _ in asked}) == len(asked)
    with closing(sqlite3.connect(path)) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def compete(study):
    """Ask, and race the others to tell whatever is open."""
    asked, told = [], []
    for _ in range(25):
        decision = study.ask()
        asked.append((decision.id, decision.draw["rate"][0]))
        for waiting in study.pending:
            try:
                study.tell(waiting, waiting.id % 2)
                told.append(waiting.id)
            except ValueError as error:
                assert "already told" in str(error)
    return asked, told


def assert_shared(results, study):
    ids, rates = zip(*(entry for asked, _ in results for entry in asked), strict=True)
    assert sorted(ids) == sorted(id for _, told in results for id in told) == list(range(100))
    assert len(set(rates)) == 100, "two workers drew the same numbers"
    assert sorted(study.log["id"]) == list(range(100))
    assert study.pending == []


def test_four_processes_create_and_share_a_study(banners, path):
    workers = [start(lambda send: send(compete(Study(banners, path)))) for _ in range(4)]
    assert_shared([received(receiver)[0] for _, receiver in workers], Study(banners, path))


def test_four_forks_share_the_study_that_they_inherit(banners, path):
    study = Study(banners, path)
    study.ask_batch(0)
    workers = [start(lambda send: send(compete(study))) for _ in range(4)]
    assert_shared([received(receiver)[0] for _, receiver in workers], study)


def test_four_threads_share_a_study(banners, path):
    study = Study(banners, path)
    with ThreadPoolExecutor(4) as pool:
        assert_shared(list(pool.map(compete, [study] * 4)), study)


def write_with_no_room(send, agent, path):
    import resource

    study = Study(agent, path)
    decision = study.ask()
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    usual = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, usual[1]))
    for call in study.ask, lambda: study.tell(decision, 1):
        try:
            call()
        except OSError as error:
            send(str(error))
    send((len(study.history), len(study.pending)))
    resource.setrlimit(resource.RLIMIT_FSIZE, usual)
    study.tell(decision, 1)


def test_a_write_that_the_system_refuses_can_be_repeated(banners, path):
    *errors, counts = received(start(write_with_no_room, banners, path)[1])
    assert ["not recorded" in error and "not full" in error for error in errors] == [True, True]
    assert counts == (0, 1)
    assert Study(banners, path).log["id"].tolist() == [0]


def test_a_full_disk_takes_none_of_the_rows(banners, path):
    study = Study(banners, path)
    study.observe({"banner": ["A"], "clicked": [1]})
    study._file.run("PRAGMA max_page_count = 20")
    with pytest.raises(OSError, match="Free some space"):
        study.observe({"banner": ["B"] * 5000, "clicked": [0] * 5000})
    assert len(study.history) == len(Study(banners, path).history) == 1
