import codecs
import csv
import io
import os
import sys
import threading
import types
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from ppts import Agent, Interval, Study
from ppts.cli import app
from ppts.live import read_log
from ppts.live.appending import appending
from ppts.live.commands import Trial
from tests.chance import ERRORS


@pytest.fixture
def command(tmp_path, monkeypatch):
    """Run `ppts` on a model file that takes a compiled agent from this process."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.setitem(sys.modules, "prepared", prepared := types.ModuleType("prepared"))
    (tmp_path / "model.py").write_text("from prepared import agent\nprint('building')\n")

    def command(agent, line, **files):
        prepared.agent = agent.clone(seed=0)
        for name, text in files.items():
            (tmp_path / f"{name}.csv").write_text(text, encoding="utf-8")
        name, *options = line.split()
        return CliRunner().invoke(app, [name, "model.py", *options], catch_exceptions=False)

    return command


def table(result):
    assert result.exit_code == 0, result.stderr
    return pd.read_csv(io.StringIO(result.stdout))


def test_a_command_stores_no_log_in_a_study_that_the_file_sets(banners, tmp_path):
    (tmp_path / "log.csv").write_text("banner,clicked\nA,1\n")
    trial = Trial.of({"agent": (study := Study(banners, tmp_path / "study.db"))}, print)
    trial.read_history(tmp_path / "log.csv")
    assert (len(trial.agent.history), len(study.history)) == (1, 0)


def test_status_says_when_only_conversions_are_filled_in(command, banners):
    with Study(banners, "study.db") as study:
        study.tell_batch(study.ask_batch(200)[::20], [1] * 10)
    assert "expire(" in command(banners, "status --study study.db").stdout
    sparse, fresh = ("A,\n" * 19 + "B,1\n") * 10, "B,1\n" * 10 + "A,\n" * 190
    for rows, warned in (sparse, True), (fresh, False):
        result = command(banners, "status --history log.csv", log=f"banner,clicked\n{rows}")
        assert ("95 of the oldest 100" in result.stdout) == warned
        assert ("No problem found" in result.stdout) != warned


def test_a_batch_is_filled_in_and_appended(command, banners):
    log = command(banners, "suggest -n 60").stdout
    assert log.startswith("id,banner,clicked,propensity\n0,")
    log = log.replace("B,,", "B,1,").replace("A,,", "A,0,").replace("C,,", "C,0,")
    second = command(banners, "suggest --history log.csv -n 20", log=log)
    assert table(second)["id"].tolist() == list(range(60, 80))
    assert set(table(second)["banner"]) == {"B"}
    third = command(banners, "suggest --history log.csv", log=log + second.stdout)
    assert "60 rows with an outcome, 20 pending" in third.stderr
    assert table(third)["id"].tolist() == [80]


def test_a_batch_repeats_only_for_the_same_log_and_seed(command, banners):
    def batch(log, options=""):
        line = f"suggest --history log.csv -n 40 {options}"
        return table(command(banners, line, log=log))["banner"].tolist()

    empty = "banner,clicked\n"
    assert set(batch(empty)) == {"A", "B", "C"}
    assert batch(empty) == batch(empty)
    assert batch(empty) != batch(empty + "A,\n")
    assert batch(empty) != batch(empty, "--seed 5")


def test_a_batch_takes_the_columns_of_the_log(command, banners):
    log = "Spring trial\n\nDay;CLICKED; Banner ;\nMon;1;a;\n"
    result = command(banners, "suggest --history log.csv", log=log)
    assert "--separator ';'" in result.stderr
    batch = command(banners, "suggest --history log.csv --separator ;").stdout
    assert batch[:-2] == "Day;clicked;banner\n;;"
    assert "1 pending" in command(banners, "suggest --history log.csv", log=log + batch).stderr


def test_a_batch_for_appending_keeps_the_logs_decimal_comma(command, banners):
    log = "banner;clicked;propensity\nA;1;0,5\n"
    batch = command(banners, "suggest --history log.csv --separator ;", log=log).stdout
    assert batch.splitlines()[1][1:].startswith(";;0,")


def test_contexts_get_one_decision_each(command, shop):
    people = "name,traits[0],traits[1]\n=first,1,0.5\nsecond,-1,2\n"
    result = command(shop, "suggest --contexts people.csv", people=people)
    batch = table(result)
    assert list(batch) == [
        *["id", "name", "traits[0]", "traits[1]", "price"],
        *["visitors", "sold", "returned", "propensity"],
    ]
    assert batch["name"].tolist() == ["'=first", "second"]
    assert batch["traits[1]"].tolist() == [0.5, 2]
    log = batch.assign(visitors=10, sold=[3, None]).to_csv(index=False)
    continuous = shop.clone(actions={"price": Interval(1, 2)})
    later = command(continuous, "suggest --contexts people.csv --history log.csv", log=log)
    assert "1 rows with an outcome, 1 pending" in later.stderr
    assert table(later)["price"].between(1, 2).all()
    assert "--contexts" in command(shop, "suggest -n 2").stderr


@pytest.mark.parametrize(
    ("line", "log", "message"),
    [
        ("--history log.csv", "Title\nbanner,clicked\nA,\nB,2\n", "Row 4, column 'clicked'"),
        ("--history log.csv", "banner,clicked\nD,1\n", "The labels are 'A', 'B', 'C'"),
        ("--history log.csv --contexts log.csv", "id,banner,clicked\n1,A,1\n", "already has this"),
        ("-n 1000000000000", "", "limit of 100,000"),
        ("-n 2 --contexts log.csv", "", "not both"),
        ("--append", "", "needs --history"),
        ("--decimal x", "", "decimal mark"),
    ],
)
def test_bad_input_gets_a_message_and_no_batch(command, banners, line, log, message):
    result = command(banners, f"suggest {line}", log=log)
    assert (result.exit_code, result.stdout) == (1, "")
    assert message in result.stderr


@pytest.mark.usefixtures("at_suite_level")
def test_status_of_a_log_and_of_a_study(command, banners):
    rows = pd.DataFrame({"banner": list("ABC") * 50, "clicked": [0, 0, 1] * 50})
    with Study(banners, "study.db") as study:
        study.observe(rows)
    for source in "--history log.csv", "--study study.db":
        shown = command(banners, f"status {source}", log=rows.to_csv()).stdout
        [reward] = [float(line.split()[1]) for line in shown.splitlines() if line[:2] == "C "]
        assert abs(reward - 51 / 52) < ERRORS * 0.019 / np.sqrt(4000)
        assert "Recommended: banner=C" in shown
        assert "Diagnostics: No problem found" in shown


@pytest.mark.usefixtures("at_suite_level")
def test_status_of_markov_chains_in_a_context(command, shop):
    shown = command(
        shop, "status --contexts people.csv", people="traits[0],traits[1]\n1,2\n"
    ).stdout
    assert "r_hat" in shown
    assert "Diagnostics: No problem found" in shown
    assert "In the context traits=[1. 2.]" in shown


@pytest.fixture(scope="module")
def drinks(make_banners):
    """An agent that has one choice, so that its batches are known."""
    return make_banners(["café"])


@pytest.fixture(params=["--append", ">>"])
def add(request, command, monkeypatch):
    """Add a batch to a log in each of the two ways, and return the exit code and the messages."""

    def add(agent, options="", log="log.csv", **files):
        line = f"suggest --history {log} {options}"
        if request.param == "--append":
            result = command(agent, f"{line} --append", **files)
            assert result.stdout == ""
            return result.exit_code, result.stderr
        command(agent, "status --help", **files)
        with open(log, "a") as shell, monkeypatch.context() as patch:
            patch.setattr(sys, "stdout", shell)
            patch.setattr(sys, "stderr", said := io.StringIO())
            code = app([*line.split(), "model.py"], standalone_mode=False)
        return code or 0, said.getvalue()

    return add


LOG = "id,banner,clicked,propensity\n0,café,1,0.5\n"
BATCH = "1,café,,1.0\n2,café,,1.0\n"
FORMS = {
    "plain": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("cp1252"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "byte-order mark": lambda text: text.replace(",", ";").encode("utf-8-sig"),
    "decimal commas": lambda text: text.replace(",", ";").replace(".", ",").encode(),
    "unicode text": lambda text: text.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "title": lambda text: ('"Spring\r\ntrial"\n' + text).encode(),
    "empty last column": lambda text: text.replace("\n", ",\n").encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_added_rows_follow_the_logs_own_form(add, drinks, form):
    Path("log.csv").write_bytes(FORMS[form](LOG))
    code, said = add(drinks, "-n 2")
    assert (code, said.splitlines()[-1]) == (0, "Added 2 rows to log.csv.")
    assert Path("log.csv").read_bytes() == FORMS[form](LOG + BATCH)
    assert sorted(os.listdir()) == ["log.csv", "model.py"]


@pytest.mark.parametrize("form", ["plain", "windows", "unicode text"])
def test_an_unfinished_last_line_is_ended_first(add, drinks, form):
    Path("log.csv").write_bytes(FORMS[form](LOG.rstrip()))
    add(drinks, "-n 2")
    assert Path("log.csv").read_bytes() == FORMS[form](LOG + BATCH)


def test_a_log_that_shows_little_of_its_form(add, drinks):
    header = "banner;clicked;propensity\n"
    Path("log.csv").write_bytes(header.encode())
    assert "no decimal mark" in add(drinks)[1]
    assert Path("log.csv").read_bytes() == f"{header}café;;1,0\n".encode()
    Path("log.csv").write_bytes(header.encode())
    add(drinks, "--decimal . --encoding mac_roman")
    assert Path("log.csv").read_bytes() == f"{header}café;;1.0\n".encode("mac_roman")


def test_contexts_go_under_the_logs_own_names(add, shop):
    header = "ID;Full Name;traits[0];traits[1];price;sold;returned\n"
    Path("log.csv").write_text(header)
    people = 'full_name,Id,traits[1],traits[0]\n"Ann; ""A""",007,1.125,31\n=A1,-x,2,40\n'
    one = shop.clone(actions={"price": [2.5]})
    assert add(one, "--contexts people.csv", people=people)[0] == 0
    added = '''007;"Ann; ""A""";31,0;1,1250;2,5;;\n'-x;'=A1;40,0;2,0;2,5;;\n'''
    assert Path("log.csv").read_text() == header + added
    people = "id,traits[0],traits[1]\n-x,1,2\n"
    assert "already has this id" in add(one, "--contexts people.csv", people=people)[1]


@pytest.mark.parametrize(
    ("options", "people", "message"),
    [
        ("--contexts people.csv", "name\nAnn\nŁucja\n", "Row 3, column 'name': 'Łucja' cannot be"),
        ("--contexts people.csv", "town\nAyr\n", "lacks the columns ['town']"),
        ("--separator ;", "", "Leave out --separator"),
    ],
)
def test_rows_that_do_not_fit_leave_the_log_alone(add, drinks, options, people, message):
    Path("log.csv").write_bytes(before := "name,banner,clicked\nBo,café,1\n".encode("cp1252"))
    code, said = add(drinks, options, people=people)
    assert (code, Path("log.csv").read_bytes()) == (1, before)
    assert message in said


@pytest.mark.parametrize("name", ["log.xlsx", "log.parquet"])
def test_only_text_is_appended_to(add, drinks, name):
    rows = pd.read_csv(io.StringIO(LOG))
    rows.to_excel(name) if name.endswith("xlsx") else rows.to_parquet(name)
    before = Path(name).read_bytes()
    code, said = add(drinks, log=name)
    assert (code, Path(name).read_bytes()) == (1, before)
    assert "only to a text log" in said


@pytest.mark.skipif(sys.platform == "win32", reason="needs a limit on the size of files")
def test_a_full_disk_adds_nothing(add, drinks):
    import resource

    Path("log.csv").write_bytes(LOG.encode())
    add(drinks, "-n 2")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))
    try:
        code, said = add(drinks, "-n 100")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (code, Path("log.csv").read_bytes()) == (1, (LOG + BATCH).encode())
    assert "File too large" in said
    assert sorted(os.listdir()) == ["log.csv", "model.py"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs links and modes")
def test_append_keeps_a_link_and_the_mode_and_clears_up_after_a_kill(command, drinks):
    (real := Path("real.csv")).write_bytes(LOG.encode())
    real.chmod(0o640)
    Path("log.csv").symlink_to(real)
    Path(".real.csv.part").write_text("half of a copy")
    with real.open("rb") as reader:
        command(drinks, "suggest --history log.csv --append -n 2")
        assert reader.read() == LOG.encode()  # The file itself was never half written.
    assert (real.read_bytes(), real.stat().st_mode & 0o777) == ((LOG + BATCH).encode(), 0o640)
    assert sorted(os.listdir()) == ["log.csv", "model.py", "real.csv"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs groups")
def test_append_keeps_the_group(tmp_path):
    (path := tmp_path / "log.csv").write_text("")
    groups = set(os.getgroups() if os.geteuid() else (1, 2)) - {path.stat().st_gid}
    if not groups:
        pytest.skip("needs a second group")
    os.chown(path, -1, group := min(groups))
    with appending(path) as log:
        log.replace(b"rows\n")
    assert path.stat().st_gid == group


def test_an_edit_made_meanwhile_is_kept(tmp_path):
    (path := tmp_path / "log.csv").write_text("before\n")
    with appending(path) as log:
        path.write_text("edited since\n")
        for write in log.replace, log.extend:
            with pytest.raises(ValueError, match="changed after it was read"):
                write(b"rows\n")
    assert path.read_text() == "edited since\n"


@pytest.mark.skipif(sys.platform == "win32", reason="there is no lock")
def test_appenders_take_turns(tmp_path):
    (path := tmp_path / "log.csv").write_text("")

    def count():
        for _ in range(10):
            with appending(path) as log:
                log.replace(f"{len(path.read_text().split())}\n".encode())

    threads = [threading.Thread(target=count) for _ in range(4)]
    for step in threading.Thread.start, threading.Thread.join:
        for thread in threads:
            step(thread)
    assert path.read_text().split() == [str(turn) for turn in range(40)]


@settings(derandomize=True, deadline=None, max_examples=25)
@given(
    notes=st.lists(
        st.text("aé0,;|\"' \t\n\r.", max_size=5).map("x{}".format), min_size=1, max_size=3
    ),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    newline=st.sampled_from(["\n", "\r\n"]),
)
def test_copied_text_comes_back_as_it_was(
    tmp_path_factory, drinks, notes, separator, encoding, newline
):
    log, people = (tmp_path_factory.getbasetemp() / name for name in ("log.csv", "people.csv"))
    lines = f"banner,note,clicked{newline}café,first,1{newline}".replace(",", separator)
    log.write_bytes(lines.encode(encoding))
    pd.DataFrame({"n": notes}).to_csv(people, header=["note"], index=False, quoting=csv.QUOTE_ALL)
    trial = Trial(drinks.clone(), say=lambda _: None)
    with appending(log) as appender:
        trial.read_history(log)
        appender.replace(trial.continuation(appender, None, people, 0, None)[0])
    assert len(read_log(log, drinks).pending) == len(notes)
    with log.open(encoding=encoding, newline="") as file:
        assert [row[1] for row in csv.reader(file, delimiter=separator)][2:] == notes


def test_whole_contexts_stay_whole(command):
    with pm.Model() as model:
        x, age, y = (pm.Data(name, np.empty(0)) for name in ("x", "age", "y"))
        pm.Normal("response", pm.Normal("slope") * x * age, 1, observed=y)
    agent = Agent(model, {"x": [0.5]}, context=["age"])
    batch = command(agent, "suggest --contexts people.csv", people="Code,Age\n007,31\n").stdout
    assert batch == "id,Code,age,x,y,propensity\n0,007,31,0.5,,1.0\n"
