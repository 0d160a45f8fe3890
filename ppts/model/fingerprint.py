"""Tells models apart, alike in every process."""

import hashlib
from collections.abc import Sequence

import numpy as np
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort


def digest(outputs: Sequence[Variable]) -> str:
    """Hash a graph and its constants, alike in every process."""
    hashes: dict[Variable, str] = {}

    def known(variable: Variable) -> str:
        if isinstance(variable, Constant) and isinstance(variable.data, np.ndarray):
            return hashlib.sha256(variable.data.tobytes()).hexdigest()
        return hashes.get(variable) or f"{variable.name} {getattr(variable, 'dtype', '')}"

    for node in toposort(outputs):
        text = " ".join([str(node.op), *map(known, node.inputs)])
        for position, output in enumerate(node.outputs):
            hashes[output] = hashlib.sha256(f"{position} {text}".encode()).hexdigest()
    return hashlib.sha256(" ".join(map(known, outputs)).encode()).hexdigest()
