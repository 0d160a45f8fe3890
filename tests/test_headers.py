"""Python tables and files follow one rule for names, and for what they leave out."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ppts
from ppts.loop.headers import match

pytestmark = pytest.mark.filterwarnings("error:The rows have no column")
ROWS = pd.DataFrame(
    {
        "arm": ["A", "B"],
        "x[0]": [1.0, 3.0],
        "x[1]": [2.0, 4.0],
        "site_visitors": [5000, 100],
        "sold": [50, 10],
        "spend": [0.5, 1.5],
    }
)


@pytest.fixture(scope="module")
def compiled():
    with pm.Model() as model:
        arm, visitors, sold = (
            pm.Data(name, np.empty(0, int)) for name in ("arm", "site_visitors", "sold")
        )
        x, spend = pm.Data("x", np.empty((0, 2))), pm.Data("spend", np.empty(0))
        pm.Binomial("reward", visitors, pm.Beta("rate", 1, 9, shape=2)[arm], observed=sold)
        pm.Normal("money", x @ pm.Normal("taste", shape=2), 1, observed=spend)
    return ppts.Agent(model, {"arm": ["A", "B"]}, context=["x"], exposure={"site_visitors": 100})


@pytest.fixture(params=["frame", "mapping", "file"])
def history(request, compiled, tmp_path):
    def history(table):
        agent = compiled.clone(seed=0)
        if request.param == "file":
            table.to_csv(tmp_path / "log.csv", index=False)
            table = ppts.live.read_log(tmp_path / "log.csv", agent).finished
        agent.observe(table.to_dict("list") if request.param == "mapping" else table)
        return agent.history

    return history


@pytest.mark.parametrize(
    "spell", [str, str.upper, " {} ".format, lambda name: name.title().replace("_", "")]
)
def test_names_match_in_any_case_and_spacing(history, spell):
    rows = history(ROWS.rename(columns=spell))
    assert rows["site_visitors"].tolist() == [5000, 100]
    assert rows["spend"].tolist() == [0.5, 1.5]
    assert np.stack(rows["x"]).tolist() == [[1, 2], [3, 4]]


def test_an_absent_exposure_takes_the_default_aloud(history):
    with pytest.warns(UserWarning, match="no column 'site_visitors'.*default") as caught:
        rows = history(ROWS.rename(columns={"site_visitors": "visits"}))
    assert rows["site_visitors"].tolist() == [100, 100]
    assert caught[0].filename == __file__


def test_an_absent_outcome_is_said_aloud(compiled):
    with pytest.warns(UserWarning, match="no column 'spend'"):
        compiled.clone().observe(ROWS.drop(columns="spend"))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (ROWS.assign(site_visitors=[5000, None]), "column 'site_visitors'"),
        (ROWS.drop(columns="x[1]"), r"'x\[1\]'"),
        (ROWS.drop(columns=["sold", "spend"]), "'sold'"),
        (ROWS.rename(columns={"sold": "Sold"}).assign(SOLD=1), "5 and 7 are each called 'sold'"),
    ],
)
def test_a_gap_or_a_doubt_is_refused(history, table, message):
    with pytest.raises(ValueError, match=message):
        history(table)


def test_contexts_match_likewise(compiled):
    [decision] = compiled.clone().ask_batch({"X[1]": [2.0], "X[0]": [1.0]})
    assert decision.context["x"].tolist() == [1, 2]


def test_replay_reads_an_exposure_likewise(compiled):
    log = pd.concat([ROWS.drop(columns=["x[0]", "x[1]"])] * 10, ignore_index=True)
    log = log.assign(x=[np.ones(2)] * 20, sold=[500, 10] * 10, propensity=0.5).rename(
        columns=str.title
    )
    with pytest.warns(ppts.live.SupportWarning):  # With the default, 500 sales would be refused.
        result = ppts.live.replay(compiled, log, reward="Sold", propensity="Propensity")
    assert result["ess"].item() > 0


def test_names_that_differ_only_in_case_stay_apart():
    assert match(["N", "n"], ["n", "N"]) == {"n": 1, "N": 0}
    assert match(["N"], ["n", "N"]) == {"N": 0}
    with pytest.raises(ValueError, match="could be any of"):
        match(["AB"], ["ab", "a_b"])


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.text("aA_ é", min_size=1, max_size=3), unique=True), st.randoms())
def test_exact_names_are_found_in_any_order(names, random):
    header = random.sample(names, len(names))
    assert [header[at] for at in match(header, names).values()] == names
