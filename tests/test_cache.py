"""Machine code is reused exactly when nothing that it depends on has changed."""

import os
import shutil
import subprocess
import sys
from collections import namedtuple
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.link.numba.dispatch import basic

import ppts
from ppts.kernels import cache
from ppts.kernels.disk import Disk
from ppts.model.native import GraphFunction, Native


@pytest.fixture
def folder(tmp_path, monkeypatch):
    disk = Disk(tmp_path / "cache")
    monkeypatch.setattr(cache, "_disk", lambda: disk)
    return disk.folder


CALLEE = """
from ppts.kernels.cache import compiler
SCALE = 2.0
TABLE = __import__("numpy").array([1.0, 5.0])

@compiler(error_model="numpy")
def callee(x, shift=0.25):
    return SCALE * x + TABLE[1] + shift + (1 / x > 9)
"""
CALLER = """
from ppts.kernels.machine import kernel

@kernel
def caller(x):
    return other.callee(x)
"""


def call(monkeypatch, callee, x=1.0):
    """Define two modules afresh, as a new process would; give the result and if it was cached."""
    other, main = type(sys)("other"), type(sys)("main")
    monkeypatch.setitem(sys.modules, "other", other)
    monkeypatch.setitem(sys.modules, "main", main)
    main.other = other
    exec(callee, vars(other))
    exec(CALLER, vars(main))
    return main.caller(x), bool(main.caller.stats.cache_hits)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [("* x", "* 3 * x", 11.25), ("2.0", "4.0", 9.25), ("5.0", "6.0", 8.25), ("0.25", "0.5", 7.5)],
)
def test_a_kernel_follows_its_callee_in_another_file(folder, monkeypatch, old, new, expected):
    assert call(monkeypatch, CALLEE)[0] == 7.25
    assert call(monkeypatch, "# A comment.\n" + CALLEE + "UNUSED = 1") == (7.25, True)
    assert call(monkeypatch, CALLEE.replace(old, new)) == (expected, False)


def test_a_kernel_follows_options_flags_and_versions(folder, monkeypatch):
    assert call(monkeypatch, CALLEE, 0.0) == (6.25, False)
    with pytest.raises(ZeroDivisionError):
        call(monkeypatch, CALLEE.replace('model="numpy"', 'model="python"'), 0.0)
    for owner, name, value in (numba.config, "LOOP_VECTORIZE", 0), (np, "__version__", "2.99"):
        monkeypatch.setattr(owner, name, value)
        assert call(monkeypatch, CALLEE) == (7.25, False)


def test_a_key_sees_the_fields_of_a_named_tuple():
    def key(fields):
        return cache.code_key(numba.typeof(namedtuple("State", fields)(1.0, 2.0)))

    assert key("low high") == key("low high") != key("high low")


def test_damaged_code_is_compiled_again(folder, monkeypatch):
    call(monkeypatch, CALLEE)
    for file in folder.iterdir():
        file.write_bytes(file.read_bytes()[:-40])
    assert call(monkeypatch, CALLEE) == (7.25, False)
    assert call(monkeypatch, CALLEE) == (7.25, True)


def test_a_folder_that_cannot_be_made_costs_only_time(folder, monkeypatch):
    folder.touch()
    assert [call(monkeypatch, CALLEE) for _ in "12"] == [(7.25, False)] * 2


def test_the_least_recently_used_go_first_and_strangers_stay(tmp_path):
    (tmp_path / "notes.txt").write_bytes(bytes(50_000))
    disk = Disk(tmp_path, limit=16_000)
    disk.write("favourite", b"kept")
    for number in range(100):
        disk.write(f"blob{number}", bytes(300))
        os.utime(tmp_path / f"blob{number}.code", (number, number))
        assert sum(file.stat().st_size for file in tmp_path.glob("*.code")) <= 16_000
        assert disk.read("favourite") == b"kept"
    assert disk.read("blob0") is None
    assert disk.read("blob99") == bytes(300)
    assert (tmp_path / "notes.txt").exists()


def test_writers_and_trimmers_at_once_never_give_a_wrong_blob(tmp_path):
    def work(seed):
        disk, right = Disk(tmp_path, limit=20_000), 0
        for number in np.random.default_rng(seed).integers(30, size=200).tolist():
            disk.write(str(number), bytes([number]) * 1000)
            blob = disk.read(str(number // 2))
            assert blob in (None, bytes([number // 2]) * 1000)
            right += blob is not None
        return right

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(work, range(4))) > 0


def evaluate(build):
    x = pt.tensor("x", shape=(2,))
    native = Native([x], {}, [build(x)])
    return native(np.array([[1.0, 2.0]]), 2)[0].tolist(), bool(native._built.cache_hits)


def test_a_model_is_kept_in_the_one_cache_and_follows_pytensor(folder, monkeypatch):
    theirs = set((pytensor.config.base_compiledir / "numba").glob("*cumop*"))
    convert = basic.numba_funcify_ensure_cache
    assert evaluate(pt.cumprod) == ([1, 2], False)
    assert evaluate(pt.cumprod) == ([1, 2], True)
    monkeypatch.setattr(pytensor, "__version__", "3.4.99")
    assert evaluate(pt.cumprod) == ([1, 2], False)
    assert set((pytensor.config.base_compiledir / "numba").glob("*cumop*")) == theirs
    assert basic.numba_funcify_ensure_cache is convert


def test_a_graph_that_python_calls_is_kept_there_too(folder):
    x, counts = pt.vector("x"), []
    for _ in range(2):
        assert GraphFunction([x], [pt.cumprod(x)], True)(np.array([2.0, 3.0]))[0].tolist() == [2, 6]
        counts.append(len(list(folder.glob("*"))))
    assert counts[0] == counts[1] > 0


def test_an_edit_to_the_users_own_op_is_compiled(folder):
    def scaled(factor):
        class Scale(Op):
            __props__ = ()

            def make_node(self, x):
                return Apply(self, [x], [x.type()])

            def perform(self, node, inputs, outputs):
                outputs[0][0] = inputs[0] * factor

        @basic.register_funcify_default_op_cache_key(Scale)
        def compile_scale(op, **options):
            @basic.numba_njit
            def scale(x):
                return x * factor

            return scale

        return Scale()

    assert [evaluate(scaled(factor))[0] for factor in (2, 3)] == [[2, 4], [3, 6]]


USE = """
import ctypes, numpy as np
from ppts.kernels import machine, maximise
fails, values, rng = machine.CALLBACK(lambda *_: 0), np.zeros(1), np.random.default_rng(0)
address = ctypes.cast(fails, ctypes.c_void_p).value
maximise.best_row(address, values, values, values, machine.stream_of(rng))
print(values[0], len(maximise.best_row.stats.cache_hits))
"""


@pytest.mark.slow
def test_an_upgraded_read_only_install_runs_its_own_code(tmp_path):
    install = tmp_path / "ppts"
    shutil.copytree(Path(ppts.__file__).parent, install, ignore=lambda *_: ["__pycache__"])
    # Permissions do not bind root, so files stand where folders would have to be made.
    for path in [tmp_path / "home", *(p.parent / "__pycache__" for p in install.rglob("*.py"))]:
        path.touch()
    inherited = {k: v for k, v in os.environ.items() if not k.endswith(("CACHE_DIR", "CACHE_HOME"))}

    def use(**variables):
        variables = inherited | {"HOME": str(tmp_path / "home"), "PYTHONPATH": ""} | variables
        command = [sys.executable, "-c", USE]
        return subprocess.check_output(command, env=variables, cwd=tmp_path, text=True).split()

    given = {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert [use(), use(**given), use(**given)] == [["nan", "0"], ["nan", "0"], ["nan", "1"]]
    machine = install / "kernels/machine.py"
    machine.write_text(machine.read_text().replace("out[i] = np.nan", "out[i] = -7.0"))
    assert use(**given) == ["-7.0", "0"]
