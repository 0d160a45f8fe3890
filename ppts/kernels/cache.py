"""The one cache of all machine code that ppts makes.

numba's own notices no change outside a function's file, never shrinks, needs a writable folder,
and can mix up the signatures that two processes save at once. So ppts gives each of its functions
this one instead, and leaves everyone else's alone.
"""

import os
import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
import scipy
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from ppts._digest import Digest
from ppts.kernels.disk import Disk

# The settings of numba that change the code that it makes.
_FLAGS = (
    "BOUNDSCHECK", "DEBUGINFO_DEFAULT", "DEBUG_JIT", "DEBUG_NRT", "DISABLE_INTEL_SVML",
    "ENABLE_AVX", "EXTEND_VARIABLE_LIFETIMES", "LLVM_REFPRUNE_FLAGS", "LLVM_REFPRUNE_PASS",
    "LOOP_VECTORIZE", "OPT", "SLP_VECTORIZE", "USING_SVML",
)  # fmt: skip


class _CodeDigest(Digest):
    """Reads ppts's own code too, since all that a kernel calls is compiled into it."""

    def is_library(self, module: str | None) -> bool:
        return (module or "").partition(".")[0] != "ppts" and super().is_library(module)

    def parts(self, thing: Any) -> list[Any]:
        if isinstance(thing, numba.types.Type):
            # Its name omits a named tuple's fields, and its pickle differs by process.
            return [thing.name, thing.key]
        if isinstance(thing, FunctionType):
            # Loading the code imports the module of each function in it.
            return [thing.__module__, thing.__qualname__, *super().parts(thing)]
        return super().parts(thing)


def code_key(*things: Any) -> str:
    """Hash values and functions, with their options, constants and callees in any file."""
    return _CodeDigest().of(things)


def compiler(**options: Any) -> Callable[[Callable], Any]:
    """Return a decorator like ``numba.njit(**options)``, whose machine code is cached."""

    def decorate(function: Callable) -> Any:
        compiled = numba.njit(**options)(function)
        return keep(compiled, compiled)

    return decorate


def keep(compiled: Any, *identity: Any) -> Any:
    """Cache a numba function, not yet compiled, under the `code_key` of what defines it."""
    compiled._cache = _Cache(identity)
    return compiled


class _Cache(NullCache):
    """What numba asks before it compiles a signature, and tells afterwards."""

    def __init__(self, identity: tuple[Any, ...]) -> None:
        self._identity = identity

    def load_overload(self, sig: Any, target_context: Any) -> Any:
        target_context.refresh()
        disk = _disk()
        blob = disk and disk.read(self._name(sig, target_context.codegen()))
        return CompileResult._rebuild(target_context, *pickle.loads(blob)) if blob else None

    def save_overload(self, sig: Any, result: Any) -> None:
        # Code that holds an address, or calls back into Python, is good in this process alone.
        if (disk := _disk()) and not (result.library.has_dynamic_globals or result.lifted):
            disk.write(self._name(sig, result.codegen), dumps(result._reduce()))

    def _name(self, sig: Any, codegen: Any) -> str:
        # Hashed this late because a callee may be defined below its caller.
        versions = [library.__version__ for library in (numba, llvmlite, np, scipy)]
        flags = [repr(getattr(numba.config, flag, None)) for flag in _FLAGS]
        return code_key(self._identity, sig, sys.version, versions, codegen.magic_tuple(), flags)


@cache
def _disk() -> Disk | None:
    if given := os.environ.get("NUMBA_CACHE_DIR"):
        return Disk(Path(given).absolute() / "ppts")
    try:
        return Disk(platformdirs.user_cache_path("ppts", appauthor=False))
    except RuntimeError:  # The user has no home.
        return None
