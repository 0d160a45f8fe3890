import io
import sys
import types

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from ppts import Interval, Study
from ppts.cli import app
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
