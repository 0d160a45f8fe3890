"""Turns a rewritten graph into machine code, which is kept in the cache of ppts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
import pymc
import pytensor
from numba.core.caching import FunctionCache, NullCache
from numba.core.ccallback import CFunc
from numba.core.compiler_lock import global_compiler_lock
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch import basic
from pytensor.link.numba.linker import NumbaLinker

from ppts.kernels import machine
from ppts.kernels.cache import keep
from ppts.kernels.machine import Array


def link(fgraph: Any, source: str, forbids: bool) -> Any:
    """Compile the function ``entry`` of the source, which calls the graph as ``graph``."""
    with _ops_kept():
        graph, key = basic.numba_funcify_and_cache_key(fgraph, squeeze_output=False)
    names = {"carray": numba.carray, "pointer": machine.pointer, "put": _put}
    entry = compile_numba_function_src(source, "entry", globals() | names | {"graph": graph})
    # The source may import names of its own.
    called = [entry.__globals__.get(name) for name in entry.__code__.co_names if name != "graph"]
    if forbids:
        entry, called = _forbidding(numba.njit(entry)), [*called, _forbidding]
    compiled = CFunc(entry, (machine.SIGNATURE.args, machine.SIGNATURE.return_type), {}, {})
    _keep(compiled, key, __name__, source, called).compile()
    return compiled


def _forbidding(whole: Any) -> Any:
    """Where a function fails on a table, try each row, and give those that fail minus infinity."""

    def entry(
        point: int, data: int, capacity: int, start: int, stop: int, out: int, size: int
    ) -> int:
        if not whole(point, data, capacity, start, stop, out, size):
            for at in range(min(stop - start, size)):
                if not whole(point, data, capacity, start + at, start + at + 1, out + 8 * at, 1):
                    machine.pointer(out)[at] = -np.inf
        return 1

    return entry


class Linker(NumbaLinker):
    """For graphs that Python calls: PyTensor's numba linker, with the cache of ppts."""

    def fgraph_convert(self, fgraph: Any, **kwargs: Any) -> tuple[Any, str | None]:
        with _ops_kept():
            return super().fgraph_convert(fgraph, **kwargs)

    def jit_compile(self, converted: tuple[Any, str | None]) -> Any:
        function, key = converted
        return _keep(super().jit_compile((function, None)), key, "called from Python")


def _keep(compiled: Any, key: str | None, *identity: Any) -> Any:
    """Cache a function under PyTensor's key, if it has one, and under what that key omits."""
    if key is None:
        compiled._cache = NullCache()
        return compiled
    versions = pytensor.__version__, pymc.__version__
    return keep(compiled, key, versions, pytensor.config.numba__fastmath, *identity)


@contextmanager
def _ops_kept() -> Iterator[None]:
    """Cache each Op that this thread converts, so that a new model compiles only its new Ops.

    PyTensor has no setting for where one graph's Ops are cached, hence the stand-in.
    """
    with global_compiler_lock:
        convert, thread = basic.numba_funcify_ensure_cache, threading.get_ident()

        def convert_and_keep(op: Any, *arguments: Any, **options: Any) -> tuple[Any, str | None]:
            function, key = convert(op, *arguments, **options)
            if threading.get_ident() != thread:
                return function, key
            key = key if _is_versioned(op) else None
            if isinstance(getattr(function, "_cache", None), FunctionCache):
                _keep(function, key, function.__name__)
            return function, key

        basic.numba_funcify_ensure_cache = convert_and_keep
        try:
            yield
        finally:
            basic.numba_funcify_ensure_cache = convert


def _is_versioned(op: Any) -> bool:
    """Whether the key covers an Op's code. That of a user's own Op names only its class."""
    inner = [getattr(op, name) for name in ("core_op", "scalar_op") if hasattr(op, name)]
    inner += [node.op for node in getattr(getattr(op, "fgraph", None), "apply_nodes", ())]
    package = type(op).__module__.partition(".")[0]
    return package in ("pytensor", "pymc", "ppts") and all(map(_is_versioned, inner))


@machine.inner
def _put(array: Array, out: Any, at: int, size: int) -> int:
    if at + array.size <= size:
        for i, index in enumerate(np.ndindex(array.shape)):
            out[at + i] = array[index]
    return at + array.size
