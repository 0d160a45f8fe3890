"""Rewrites that make a compiled graph cheap both on one row and on many."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import MergeOptimizer, in2out, node_rewriter
from pytensor.link.numba.dispatch.basic import numba_njit, register_funcify_and_cache_key
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.math import Dot

from ppts.kernels.cache import code_key
from ppts.model import elementary
from ppts.model.graphs import scalar_name, unwrap

_ELEMENTARY = {"Exp", "Log", "Log1p", "Softplus", "Sigmoid"}
_REFERENCE = {"exp": np.exp, "log": np.log, "log1p": np.log1p}


class Elementary(Op):
    """A function of `ppts.model.elementary` on a vector, in a loop simple enough to vectorise."""

    __props__ = ("function",)

    def __init__(self, function: str) -> None:
        self.function = function

    def make_node(self, vector: Variable) -> Apply:
        return Apply(self, [vector], [vector.type()])

    def infer_shape(self, *arguments: Any) -> Any:
        return arguments[-1]

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = _REFERENCE[self.function](inputs[0])


@register_funcify_and_cache_key(Elementary)
def _compile_elementary(op: Elementary, **kwargs: Any) -> tuple[Any, str]:
    function = getattr(elementary, op.function)

    @numba_njit(fastmath=False, error_model="numpy")
    def each(vector: Any) -> Any:
        vector, out = np.ascontiguousarray(vector), np.empty(len(vector))
        for i in range(len(vector)):
            out[i] = function(vector[i])
        return out

    return each, code_key(each)


class MatVec(Op):
    """A matrix, or its transpose, times a vector: BLAS takes microseconds to enter."""

    __props__ = ("transposed",)

    def __init__(self, transposed: bool) -> None:
        self.transposed = transposed

    def make_node(self, matrix: Variable, vector: Variable) -> Apply:
        length = matrix.type.shape[self.transposed]
        return Apply(self, [matrix, vector], [pt.tensor(dtype="float64", shape=(length,))])

    def infer_shape(self, *arguments: Any) -> list[tuple[Variable]]:
        return [(arguments[-1][0][self.transposed],)]

    def perform(self, node: Apply, inputs: Any, outputs: Any) -> None:
        outputs[0][0] = (inputs[0].T if self.transposed else inputs[0]) @ inputs[1]


@register_funcify_and_cache_key(MatVec)
def _compile_matvec(op: MatVec, node: Apply, **kwargs: Any) -> tuple[Any, str]:
    # A length known when compiling lets the inner loop be unrolled.
    known = node.inputs[0].type.shape[1] or 0

    @numba_njit
    def matvec(matrix: Any, vector: Any) -> Any:
        if matrix.shape[1] != len(vector):
            raise ValueError("shapes not aligned")
        matrix, vector = np.ascontiguousarray(matrix), np.ascontiguousarray(vector)
        out = np.empty(len(matrix))
        for i in range(len(matrix)):
            total = 0.0
            for j in range(known or len(vector)):
                total += matrix[i, j] * vector[j]
            out[i] = total
        return out

    @numba_njit
    def transposed_matvec(matrix: Any, vector: Any) -> Any:
        if len(matrix) != len(vector):
            raise ValueError("shapes not aligned")
        matrix, out = np.ascontiguousarray(matrix), np.zeros(matrix.shape[1])
        whole = len(matrix) - len(matrix) % 4
        for i in range(0, whole, 4):
            a, b, c, d = vector[i], vector[i + 1], vector[i + 2], vector[i + 3]
            for j in range(known or len(out)):
                pair = a * matrix[i, j] + b * matrix[i + 1, j]
                out[j] += pair + c * matrix[i + 2, j] + d * matrix[i + 3, j]
        for i in range(whole, len(matrix)):
            for j in range(known or len(out)):
                out[j] += vector[i] * matrix[i, j]
        return out

    function = transposed_matvec if op.transposed else matvec
    return function, code_key(function)


@node_rewriter([Dot])
def dot_to_matvec(fgraph: Any, node: Apply) -> list[Variable] | None:
    """Replace a product with a single column or row."""
    left, right = node.inputs
    if node.outputs[0].dtype != "float64":
        return None
    if right.type.shape[1] == 1:
        return [_times(left, right.squeeze(1), False)[:, None]]
    if left.type.shape[0] == 1:
        return [_times(right, left.squeeze(0), True)[None]]
    return None


def _times(matrix: Variable, vector: Variable, transposed: bool) -> Variable:
    node = matrix.owner
    if node and isinstance(node.op, DimShuffle) and tuple(node.op.new_order) == (1, 0):
        matrix, transposed = node.inputs[0], not transposed
    return MatVec(transposed)(matrix.astype("float64"), vector.astype("float64"))


@node_rewriter([Elemwise])
def inline_elementary(fgraph: Any, node: Apply) -> list[Variable] | None:
    """Replace calls into the C library along the rows."""
    name, x = scalar_name(node.outputs[0]), node.inputs[0]
    if name not in _ELEMENTARY or x.dtype != "float64" or x.type.shape != (None,):
        return None
    if name not in ("Softplus", "Sigmoid"):
        return [Elementary(str(name).lower())(x)]
    # Written so that x and -x, in the density and in its gradient, share one exponential.
    small = Elementary("exp")(-abs(_unsigned(x)))
    if name == "Softplus":
        return [pt.switch(x > 0, x, 0.0) + Elementary("log1p")(small)]
    return [pt.switch(x > 0, 1.0, small) * pt.reciprocal(1 + small)]


def _unsigned(x: Variable) -> Variable:
    return x.owner.inputs[0] if scalar_name(x) == "Neg" else x


@node_rewriter([Elemwise])
def sigmoid_is_a_probability(fgraph: Any, node: Apply) -> list[Variable] | None:
    """Drop PyMC's check that a sigmoid lies from 0 to 1, which costs a pass over the rows."""
    bound = {"GE": 0, "LE": 1}.get(str(scalar_name(node.outputs[0])))
    if bound is None or scalar_name(node.inputs[0]) != "Sigmoid":
        return None
    if np.ravel(getattr(unwrap(node.inputs[1]), "data", np.nan)).tolist() != [bound]:
        return None
    logit = node.inputs[0].owner.inputs[0]
    return [pt.invert(pt.isnan(logit))]


# After PyTensor's own stabilising and specialising rewrites, and before it fuses loops.
SPEED = [
    (in2out(sigmoid_is_a_probability, dot_to_matvec, name="ppts_simplify"), 1.9),
    (in2out(inline_elementary, name="ppts_inline"), 47),
    (MergeOptimizer(), 48),
]
