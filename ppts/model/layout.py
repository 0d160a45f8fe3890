"""Decides what each column may hold."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Variable

from ppts.model.columns import Column
from ppts.model.labels import label_order, numbered_coords, numbers_as_labels
from ppts.model.limits import Limit, direct, direct_range
from ppts.model.reader import ModelGraph


def lay_out(
    graph: ModelGraph,
    labels: Mapping[str, Any],
    examples: Mapping[str, Any],
    limits: Sequence[Limit],
    outputs: Sequence[Variable],
) -> dict[str, Column]:
    """Return the columns, one after another in a flat row."""
    columns, offset = {}, 0
    for name, variable in graph.inputs.items():
        low, high = direct_range(limits, variable)
        dtype = graph.dtypes[name]
        if dtype.kind == "b":
            low, high = max(low, 0), min(high, 1)
        elif dtype.kind != "f":
            low, high = max(low, np.iinfo(dtype).min), min(high, np.iinfo(dtype).max)
        integer = dtype.kind != "f" or any(limit.index for limit in direct(limits, variable))
        if name in labels:
            order: tuple[Any, ...] | None = label_order(graph, name, labels[name], limits)
        else:
            order = numbers_as_labels(graph, name, examples.get(name), limits, outputs)
        if order and len(order) > high + 1:
            raise ValueError(
                f"Column {name!r} has {len(order)} labels, {list(order)[:30]}, but the model "
                f"has room for {high + 1:g}. Give both the same labels."
            )
        shape = variable.type.shape[1:]
        numbered = list(order or ()) in numbered_coords(graph, name, limits).values()
        columns[name] = Column(
            name, graph.roles[name], shape, offset, integer, low, high, order,
            numbered, numbered and name not in examples,
        )  # fmt: skip
        offset += math.prod(shape)
    return columns
