"""Turns a rewritten graph and the source of its entry point into machine code."""

import hashlib
import inspect
from typing import Any

import numba
import numpy as np
import pytensor
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.link.numba.dispatch.basic import numba_funcify_and_cache_key

from ppts.kernels import machine
from ppts.kernels.machine import Array


def link(fgraph: Any, source: str) -> Any:
    """Compile the function ``entry`` of the source, which calls the graph as ``graph``."""
    graph, key = numba_funcify_and_cache_key(fgraph, squeeze_output=False)
    if key is not None:
        versions = f"{pytensor.__version__} {pytensor.config.numba__fastmath}"
        key = hashlib.sha256(
            f"{key} {versions} {source} {inspect.getsource(_put)}".encode()
        ).hexdigest()
    names = {"graph": graph, "carray": numba.carray, "pointer": machine.pointer, "put": _put}
    entry = compile_numba_function_src(source, "entry", globals() | names, cache_key=key)
    return numba.cfunc(machine.SIGNATURE, cache=key is not None)(entry)


@machine.inner
def _put(array: Array, out: Any, at: int, size: int) -> int:
    if at + array.size <= size:
        for i, index in enumerate(np.ndindex(array.shape)):
            out[at + i] = array[index]
    return at + array.size
