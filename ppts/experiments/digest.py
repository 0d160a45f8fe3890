"""What makes a policy or an environment the same as the one that a folder's runs came from."""

import hashlib
import sys
from functools import cache
from pathlib import Path
from typing import Any

import pandas as pd

from ppts._digest import Digest, attributes

# What a run replaces, and what follows from an agent's other attributes.
_NOT_SETTINGS = (
    "_seeds", "_warned", "_guard", "_record", "_standing", "_screen", "_intake", "_learner",
)  # fmt: skip


def digest(thing: object) -> str:
    """Hash an object's data and the user's code behind it, with what that code refers to."""
    return _Settings().of(thing)[:16]


@cache
def own_code() -> str:
    """Hash the source of ppts, which can change between two installs of one version."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:16]


class _Settings(Digest):
    def parts(self, thing: Any) -> list[Any]:
        if isinstance(thing, pd.DataFrame):
            return [thing.index, *((name, column.array) for name, column in thing.items())]
        if _is(thing, "ppts.agent", "Agent"):
            settings = {k: v for k, v in attributes(thing).items() if k not in _NOT_SETTINGS}
            learned = [thing._learner.memory, thing._learner.history.rows]
            return [type(thing), settings, thing._intake.base, learned]
        if _is(thing, "ppts.model.compiled", "CompiledModel"):
            return _model_parts(thing)
        if _is(thing, "pymc.model.core", "Model"):
            variables = [thing.basic_RVs, thing.deterministics, thing.potentials, thing.value_vars]
            return [variables, thing.rvs_to_values, thing.rvs_to_transforms, thing.coords]
        if "pytensor" in sys.modules:
            # Imported here so that experiments with no agent never wait for PyMC.
            from ppts.model.fingerprint import pytensor_parts

            if (found := pytensor_parts(self, thing)) is not None:
                return found
        return super().parts(thing)


def _is(thing: Any, module: str, name: str) -> bool:
    return isinstance(thing, getattr(sys.modules.get(module), name, ()))


def _model_parts(model: Any) -> list[Any]:
    """Add to the densities what draws truths and outcomes, and what gives them their meaning."""
    graph = model.graph
    free = [(each.name, each.prior, each.constrained, each.start) for each in graph.free]
    terms = [(term.name, term.outcome, term.rv) for term in graph.terms]
    columns = [(name, each.role, each.integer, each.labels) for name, each in model.columns.items()]
    return [model.fingerprint, free, terms, columns, graph.coords, graph.deterministics]
