import functools
import shutil
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import ppts
from ppts import experiments as ex
from ppts.experiments.digest import digest
from tests.experiments.toys import RandomArms, bernoulli_arms, without_time


def experiment(**changes):
    policies = {"ucb": ex.UCB1(), "thompson": ex.GridThompson()}
    return {"agents": policies, "environment": RandomArms(3), "rounds": 20, "runs": 4} | changes


def test_an_interrupted_experiment_resumes_with_its_seed_and_plays_only_the_rest(
    tmp_path, monkeypatch
):
    played, execute = [], ex.simulation.execute

    def interrupted_once(task, *rest):
        played.append(task)
        if len(played) == 4:
            raise KeyboardInterrupt
        return execute(task, *rest)

    monkeypatch.setattr(ex.simulation, "execute", interrupted_once)
    with pytest.raises(KeyboardInterrupt):
        ppts.simulate(**experiment(out=tmp_path))
    resumed = ppts.simulate(**experiment(out=tmp_path))
    assert len(played) == 8 + 1
    xr.testing.assert_identical(ppts.simulate(**experiment(out=tmp_path)), resumed)
    assert len(played) == 8 + 1
    whole = ppts.simulate(**experiment(seed=resumed.attrs["seed"]))
    xr.testing.assert_identical(without_time(resumed), without_time(whole))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rounds": 21}, "rounds was 20 and is now 21"),
        ({"seed": 1}, "seed was 0"),
        ({"thin": 2}, "thin was 1"),
        ({"environment": RandomArms(4)}, "the environment changed"),
        ({"agents": {"ucb": ex.UCB1(scale=2), "thompson": ex.GridThompson()}}, "'ucb' changed"),
        ({"agents": {"thompson": ex.GridThompson(), "ucb": ex.UCB1()}}, "policies was"),
        ({"contexts": pd.DataFrame({"x": [1]})}, "the contexts changed"),
    ],
)
def test_a_changed_experiment_is_refused_and_the_folder_is_untouched(tmp_path, changes, message):
    first = ppts.simulate(**experiment(seed=0, out=tmp_path))
    with pytest.raises(ex.SettingsChanged, match=message):
        ppts.simulate(**experiment(seed=0, out=tmp_path) | changes)
    xr.testing.assert_identical(ppts.simulate(**experiment(seed=0, out=tmp_path)), first)


def test_a_folder_with_no_finished_run_takes_a_mended_experiment(tmp_path):
    with pytest.raises(ex.RunError):
        ppts.simulate(**experiment(environment=bernoulli_arms(2, 3), out=tmp_path))
    assert ppts.simulate(**experiment(out=tmp_path))["regret"]["cumulative"].notnull().all()


SOURCE = """
LEVEL = np.array([1.0, 2.0])
LOCK = threading.Lock()

@functools.cache
def helper(x):
    return 3 * x if x < 9 else helper(x - 1)

def make(shift):
    class Hill:
        width = 4

        @property
        def height(self):
            return 5

        def expected(self, x, power=6):
            with LOCK:
                return sum(helper(x) ** power * level for level in LEVEL) + shift + np.sin(x)

    return Hill()

thing = make(7)
"""


def digest_of(source):
    names = {"__name__": "__main__", "np": np, "functools": functools, "threading": threading}
    exec(source, names)
    return digest(names["thing"])


@pytest.mark.parametrize("old", ["2.0", "3 *", "= 4", "return 5", "=6", "(7)", "sin"])
def test_a_digest_sees_code_and_everything_that_it_refers_to(old):
    new = "cos" if old == "sin" else "".join("8" if c.isdigit() else c for c in old)
    assert digest_of(SOURCE.replace(old, new)) != digest_of(SOURCE)


def test_a_digest_ignores_comments_and_caches():
    assert digest_of("# A hill.\n" + SOURCE + "thing.expected(1)") == digest_of(SOURCE)
    actions = ppts.actions.ActionSet({"x": ppts.Interval(0, 1)})
    before = digest(actions)
    actions.maximum(lambda action: action["x"])
    assert digest(actions) == before


def test_a_folder_of_another_release_is_read_but_not_resumed(tmp_path, monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(ex.simulation, "own_code", lambda: "earlier")
        first = ppts.simulate(**experiment(out=tmp_path))
    with pytest.raises(ex.SettingsChanged, match=r"another release.*experiments\.load"):
        ppts.simulate(**experiment(out=tmp_path))
    xr.testing.assert_equal(ex.load(tmp_path), first)
    next(tmp_path.glob("runs-*/1-2.npz")).unlink()
    missing = ex.load(tmp_path)["regret"]["simple"].isnull()
    assert np.argwhere(missing.values).tolist() == [[1, 2]]
    with pytest.raises(ValueError, match="finished run"):
        ex.load(tmp_path / "nothing")


def test_the_runs_that_the_first_release_stored_load_whole(tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("earlier_runs.zip"), tmp_path)
    result = ex.load(tmp_path)
    assert result["actions"].sizes == {"policy": 2, "run": 2, "round": 8}
    assert ppts.summary(result)["regret"].tolist() == pytest.approx([0.885120, 2.424158], abs=1e-6)
