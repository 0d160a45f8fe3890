"""A file of format 1 opens whole, whenever its upgrade is cut short.

The release that wrote format 1 made ``format_1.db`` for the ``shop`` agent: it imported four rows,
one under an id that it then gave to a decision too, made five decisions and told four.
"""

import itertools
import os
import shutil
import signal
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

import ppts
from ppts import Study
from ppts.storage import schema, sqlite
from tests.live.test_durability import pytestmark, received, start  # noqa: F401

NAN = np.nan
IDS = ["x-1", "1 (imported)", 40, None, 3, 1, 0, 4]
ROWS = {
    "price": [1, 2.5, 1, 2.5, 1, 1, 4, 1],
    "visitors": [10, 20, 30, 40, 50, 60, 70, 80],
    "sold": [1, 2, 3, 4, 5, 6, 7, 8],
    "returned": [0, 1, NAN, 2, NAN, 1, 2, 3],
    "propensity": [0.5, NAN, 0.25, NAN, 0.697, 0.729, NAN, 0.689],
}


@pytest.fixture
def path(tmp_path):
    return Path(shutil.copy(Path(__file__).with_name("format_1.db"), tmp_path))


def contents(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("PRAGMA user_version").fetchone(), list(connection.iterdump())


def assert_whole(study):
    log = study.log
    assert log["id"].tolist() == IDS
    np.testing.assert_allclose(log[list(ROWS)].T.to_numpy(float), list(ROWS.values()))
    assert [traits[0] for traits in log["traits"]] == [0, 1, 2, 3, 1.5, 0.5, 0, 2]
    assert (log["asked_at"] < log["told_at"]).tolist() == [False] * 4 + [True] * 4
    pending = [(d.id, d.index, d.action, d.context["traits"][0]) for d in study.pending]
    assert pending == [(2, 0, {"price": 1}, 1), (3, 0, {"price": 1}, 1.5)]


def test_an_upgraded_study_goes_on(shop, path):
    assert_whole(study := Study(shop, path))
    with pytest.raises(ppts.AlreadyTold):
        study.tell(3, {"sold": 1})
    study.tell(3, {"returned": 1})
    study.tell(2, {"sold": 1, "returned": 0})
    study.revise(1, {"returned": 4})  # The decision, and not the imported row.
    study.withdraw("x-1")
    assert study.ask({"traits": [0, 0]}).id == 41
    for view in Study(shop, path), study.clone():
        np.testing.assert_array_equal(view.history["returned"], [1, NAN, 2, 1, 4, 2, 3, 0])


def test_each_id_of_an_upgraded_study_names_one_row(shop, path):
    shop.observe((study := Study(shop, path)).log)
    study.withdraw("1 (imported)")
    assert study.history["sold"].tolist() == [1, 3, 4, 5, 6, 7, 8]


def test_rows_that_a_crash_left_in_the_write_ahead_log_are_kept(shop, path):
    crashed = path.with_name("crashed.db")
    with closing(sqlite3.connect(path, isolation_level=None)) as connection:
        connection.execute("UPDATE history SET log_id = 'late' WHERE row = 3")
        for suffix in "", "-wal":
            shutil.copy(f"{path}{suffix}", f"{crashed}{suffix}")
    assert Study(shop, crashed).log["id"][3] == "late"


def upgrade(send, agent, path, fatal):
    connect, statements = sqlite._connect, itertools.count()

    def die_in_time(_):
        if next(statements) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)

    def doomed(path):
        connection = connect(path)
        connection.execute("PRAGMA cache_size = 1")  # So that half an upgrade reaches the file.
        connection.set_trace_callback(die_in_time)
        return connection

    sqlite._connect = doomed
    Study(agent, path)
    send("opened")


def test_a_kill_at_any_statement_leaves_the_old_file_or_the_new(shop, path):
    old = contents(path)
    Study(shop, finished := shutil.copy(path, path.with_name("finished.db"))).close()
    new, seen = contents(finished), []
    for fatal in itertools.count():
        killed = shutil.copy(path, path.with_name(f"{fatal}.db"))
        process, receiver = start(upgrade, shop, killed, fatal)
        opened = received(receiver)
        process.join()
        if opened:
            break
        assert process.exitcode == -signal.SIGKILL
        for file in path.parent.glob(f"{fatal}.db*"):
            shutil.copy(file, file.with_name(f"seen {file.name}"))
        seen.append([old, new].index(contents(path.with_name(f"seen {fatal}.db"))))
        Study(shop, killed).close()
        assert contents(killed) == new
    assert seen.count(0) > len(schema.FROM_FORMAT_1)
    assert 1 in seen


def test_four_processes_upgrade_one_file_together(shop, path):
    workers = [start(lambda send: send(len(Study(shop, path).log))) for _ in range(4)]
    assert [received(receiver) for _, receiver in workers] == [[8]] * 4
    assert_whole(Study(shop, path))


def test_the_wrong_agent_or_an_older_program_stops_the_upgrade(banners, shop, path, monkeypatch):
    monkeypatch.setattr(sqlite, "_UPGRADE_PATIENCE", 0)
    old = contents(path)
    with closing(sqlite3.connect(path)) as older:
        older.execute("SELECT * FROM history").fetchall()
        with pytest.raises(OSError, match="another program has it open"):
            Study(shop, path)
    with pytest.raises(ValueError, match="has the columns"):
        Study(banners, path)
    assert contents(path) == old
