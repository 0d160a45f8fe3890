"""A hash of data and of the code behind it, alike in every process.

A pickle will not do: it names a function without its code, and its bytes depend on which equal
objects happen to be identical. Comments, line numbers and paths do not count.
"""

import copyreg
import dis
import gc
import hashlib
import importlib
import importlib.util
import sys
import sysconfig
import weakref
from collections.abc import Iterator, Mapping
from functools import cache, cached_property
from pathlib import Path
from types import CellType, CodeType, FunctionType, GeneratorType, ModuleType
from typing import Any

import numpy as np

_ATOMS = (type(None), type(...), bool, int, float, complex, str, bytes)
_CLASS_NOTES = {
    "__module__", "__qualname__", "__doc__", "__dict__", "__weakref__", "__firstlineno__",
    "__annotations__", "__annotate_func__", "__annotations_cache__", "__static_attributes__",
    "__dataclass_fields__", "__dataclass_params__", "__slotnames__", "__orig_bases__",
    "__parameters__", "__type_params__", "_abc_impl",
}  # fmt: skip


class Digest:
    """Hashes objects through their `parts`, which a subclass may define for more types.

    The user's code counts with all that it refers to. A library's counts by its name and the text
    of its file.
    """

    def __init__(self) -> None:
        # Each object is kept, so that its id is not used again.
        self._known: dict[int, tuple[Any, str]] = {}

    def of(self, thing: Any) -> str:
        """Return the hash of an object."""
        if type(thing) in _ATOMS:
            text = hex(thing) if type(thing) is int else repr(thing)
            return hashlib.sha256(text.encode()).hexdigest()
        if id(thing) not in self._known:
            self._known[id(thing)] = thing, f"cycle through {type(thing).__name__}"
            text = " ".join([type(thing).__name__, *map(self.of, self.parts(thing))])
            self._known[id(thing)] = thing, hashlib.sha256(text.encode()).hexdigest()
        return self._known[id(thing)][1]

    def is_library(self, module: str | None) -> bool:
        """Whether the code of a module counts by name."""
        package = (module or "").partition(".")[0]
        if package == "ppts":
            return True
        spec = getattr(sys.modules.get(package), "__spec__", None)
        return package != "__main__" and spec is not None and _is_installed(spec)

    def parts(self, thing: Any) -> list[Any]:
        """Return what defines an object."""
        kind = type(thing)
        if kind in (list, tuple):
            return list(thing)
        if kind is dict:
            return list(thing.items())
        if isinstance(thing, Mapping) and self.is_library(kind.__module__):
            return [dict(thing), getattr(thing, "default_factory", None)]
        if kind in (set, frozenset):
            return sorted(map(self.of, thing))
        if kind is np.ndarray or isinstance(thing, np.generic | np.memmap):
            return _array_parts(np.asarray(thing))
        if kind is CellType:
            return [thing.cell_contents] if thing != CellType() else []
        if isinstance(thing, ModuleType):
            return self._module_parts(thing, {n for n in vars(thing) if not n.startswith("__")})
        if isinstance(thing, CodeType):
            names = [thing.co_names, thing.co_varnames, thing.co_freevars]
            arguments = [thing.co_argcount, thing.co_kwonlyargcount]
            return [thing.co_code, thing.co_consts, thing.co_exceptiontable, names, arguments]
        if isinstance(thing, FunctionType):
            return self._function_parts(thing)
        if isinstance(thing, type):
            return self._class_parts(thing)
        if isinstance(thing, property):
            return [thing.fget, thing.fset]
        if isinstance(thing, cached_property):
            return [thing.func]
        if isinstance(thing, weakref.ref):
            return [thing()]
        if isinstance(thing, GeneratorType):
            frame = thing.gi_frame
            return [thing.gi_code, frame and (frame.f_lasti, dict(frame.f_locals))]
        if isinstance(thing, np.ufunc):  # No attribute gives the function behind a frompyfunc.
            return [thing.__name__, [each for each in gc.get_referents(thing) if callable(each)]]
        if isinstance(thing, np.vectorize):
            return [thing.pyfunc, thing.otypes, thing.excluded, thing.signature]
        if self.is_library(kind.__module__) and hasattr(thing, "__wrapped__"):
            # A static method, or a cached or compiled function.
            options = [getattr(thing, name, None) for name in ("targetoptions", "locals")]
            return [thing.__wrapped__, options]
        return self._object_parts(thing)

    def _object_parts(self, thing: Any) -> list[Any]:
        if thing is np.random.mtrand._rand:  # SciPy's distributions hold it, seeded by the clock.
            return []
        reduce: Any = copyreg.dispatch_table.get(type(thing))
        try:
            reduced = reduce(thing) if reduce else thing.__reduce_ex__(4)
        except (TypeError, ValueError):  # It refuses to be pickled, as an open file or a lock does.
            return [type(thing), attributes(thing)]
        if isinstance(reduced, str):
            return [type(thing), reduced]
        parts = [list(part) if isinstance(part, Iterator) else part for part in reduced]
        if len(parts) > 2 and isinstance(parts[2], dict):
            parts[2] = attributes(thing, parts[2])
        return [type(thing), *parts]

    def _function_parts(self, function: FunctionType) -> list[Any]:
        scope, code = function.__globals__, function.__code__
        if self.is_library(scope.get("__name__")):
            return [*_by_name(scope["__name__"], code.co_qualname), function.__closure__]
        names = {name for each in _nested(code) for name in each.co_names}
        used = [(name, self._member(scope[name], names)) for name in sorted(names & scope.keys())]
        imported = [self._member(module, names) for module in _own_imports(code, scope)]
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [code, defaults, function.__closure__, used, imported, vars(function)]

    def _member(self, value: Any, names: set[str]) -> Any:
        """Of a module, only the members that the code names count."""
        return self._module_parts(value, names) if isinstance(value, ModuleType) else value

    def _module_parts(self, module: ModuleType, names: set[str]) -> list[Any]:
        if self.is_library(module.__name__):
            return _by_name(module.__name__, "")
        members = vars(module)
        found = sorted(names & members.keys())
        return [(name, self._member(members[name], names - {name})) for name in found]

    def _class_parts(self, cls: type) -> list[Any]:
        # A class that a library makes for the user, as CustomDist does, holds the user's code.
        made = getattr(sys.modules.get(cls.__module__), cls.__name__, None) is not cls
        if self.is_library(cls.__module__) and not (made and "__module__" in vars(cls)):
            return _by_name(cls.__module__, cls.__qualname__)
        members = {name: each for name, each in vars(cls).items() if name not in _CLASS_NOTES}
        return [cls.__name__, cls.__bases__, members]


def attributes(thing: Any, state: Mapping[str, Any] | None = None) -> dict[str, Any]:
    """Return an object's attributes, less those that only show that a property has been read."""
    state = getattr(thing, "__dict__", {}) if state is None else state
    return {
        name: value
        for name, value in state.items()
        if not isinstance(getattr(type(thing), str(name), None), cached_property)
    }


def _array_parts(array: np.ndarray) -> list[Any]:
    in_place = not array.dtype.hasobject
    data = hashlib.sha256(array.tobytes()).digest() if in_place else array.tolist()
    return [str(array.dtype), array.shape, data]


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _own_imports(code: CodeType, scope: Mapping[str, Any]) -> Iterator[ModuleType]:
    """Import those of the user's own modules that a function imports when it runs."""
    for each in _nested(code):
        if dis.opmap["IMPORT_NAME"] not in each.co_code[::2]:
            continue  # Disassembling every kernel would slow each start.
        steps = [step for step in dis.get_instructions(each) if step.opname != "EXTENDED_ARG"]
        for level, step in zip(steps, steps[2:], strict=False):
            if step.opname == "IMPORT_NAME":
                written = "." * level.argval + step.argval
                name = importlib.util.resolve_name(written, scope.get("__package__"))
                package = name.partition(".")[0]
                spec = (
                    None if package in ("ppts", "__main__") else importlib.util.find_spec(package)
                )
                if spec and not _is_installed(spec):
                    yield importlib.import_module(name)


def _is_installed(spec: Any) -> bool:
    place = spec.origin or next(iter(spec.submodule_search_locations or ()), "")
    if place in ("built-in", "frozen") or place.startswith(sysconfig.get_path("stdlib")):
        return True
    return "site-packages" in place or "dist-packages" in place


def _by_name(module: str, name: str) -> list[Any]:
    return [module, name, _edition(module)]


@cache
def _edition(module: str) -> str:
    """Tell apart the releases of a library's module, and the edits between them."""
    package = module.partition(".")[0]
    if package == "ppts" or package in sys.stdlib_module_names:
        return ""
    file = Path(getattr(sys.modules.get(module), "__file__", None) or "")
    text = file.read_bytes() if file.suffix == ".py" and file.is_file() else b""
    return f"{vars(sys.modules[package]).get('__version__')} {hashlib.sha256(text).hexdigest()}"
