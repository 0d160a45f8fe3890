"""Graphs as callable functions: machine code for hot paths, interpreted for the rest."""

import math
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numba
import numpy as np
import pytensor
from llvmlite import ir
from numba.core.cgutils import get_or_insert_function
from numba.extending import intrinsic
from pymc.logprob.utils import local_check_parameter_to_ninf_switch
from pytensor.compile.mode import NUMBA, Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.db import RewriteDatabaseQuery
from pytensor.tensor.elemwise import CAReduce
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType

from ppts.kernels import machine
from ppts.kernels.machine import Array
from ppts.kernels.table import Table
from ppts.model.graphs import generators, substitute
from ppts.model.immutable import Immutable
from ppts.model.indices import check_indices
from ppts.model.linker import Linker, link
from ppts.model.rewrites import SPEED


@node_rewriter([CAReduce])
def _reduce_nothing(fgraph: Any, node: Apply) -> list[Variable] | None:
    """Drop a sum over the last axis of a scalar, as in `pm.CAR`, which NumPy would refuse."""
    return None if node.inputs[0].ndim else [node.inputs[0].astype(node.outputs[0].dtype)]


_NUMBA = Mode(Linker(), NUMBA.provided_optimizer)
# A parameter out of range gives zero density, as in PyMC, rather than an exception.
COMPILED = _NUMBA.including("local_check_parameter_to_ninf_switch", "random_make_inplace").register(
    *SPEED,
    (check_indices, 46),  # Once no rewrite can make or move an index, and before loops are fused.
)
INTERPRETED = Mode(
    "py", RewriteDatabaseQuery(["minimum_compile", "merge", "random_make_inplace"])
).register((in2out(local_check_parameter_to_ninf_switch, _reduce_nothing, name="ppts_plain"), 1))

# A PyTensor function keeps its inputs in itself as it runs, and PyTensor's flags are process-wide.
_ONE_THREAD = threading.RLock()
_NO_DATA = np.empty(0)


@contextmanager
def without_c() -> Iterator[None]:
    """Keep PyTensor from calling a C compiler, which takes seconds, for what runs a few times."""
    with _ONE_THREAD, pytensor.config.change_flags(cxx=""):
        yield


def cause(error: BaseException) -> str:
    """Describe an exception without the hints that PyTensor appends to it."""
    text = error.args[0] if isinstance(error, KeyError) and error.args else error
    return f"{type(error).__name__}: {str(text).partition('\n')[0].rstrip('.')}"


@intrinsic
def clear_error(context):  # type: ignore[no-untyped-def]
    """Drop what an Op written in Python has raised; an interrupt is raised again later."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        python = context.get_python_api(builder)
        lock = python.gil_ensure()
        raised = python.err_occurred()
        python.err_clear()
        interrupt = python.get_c_object("PyExc_KeyboardInterrupt")
        with builder.if_then(builder.icmp_unsigned("==", raised, interrupt)):
            kind = ir.FunctionType(ir.VoidType(), [])
            builder.call(get_or_insert_function(builder.module, kind, "PyErr_SetInterrupt"), [])
        python.gil_release(lock)

    return numba.types.void(), generate


class _Lazy(Immutable):
    """A function that is built on first use."""

    _local = ("_built", "address")

    def _build(self) -> Any:
        raise NotImplementedError

    @cached_property
    def _built(self) -> Any:
        with without_c(), warnings.catch_warnings():
            warnings.simplefilter("ignore", numba.NumbaWarning)
            warnings.filterwarnings("ignore", "Loop fusion failed")  # harmless, in big models
            # Another thread may have built it meanwhile, and handed out its address.
            if "_built" not in vars(self):
                vars(self)["_built"] = self._build()
            return vars(self)["_built"]


class Native(_Lazy):
    """A graph compiled to the C signature of `ppts.kernels.machine`.

    Parameters
    ----------
    variables : sequence of Variable
        Float inputs of fixed shape, read one after another from the point.
    columns : mapping of Variable to int
        Float inputs with a leading row axis, and each one's offset in a row.
    outputs : sequence of Variable
        Written one after another, flattened.
    forbids : bool
        For one number a row: give minus infinity to the rows that fail, and the rest their own.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        columns: Mapping[Variable, int],
        outputs: Sequence[Variable],
        forbids: bool = False,
    ) -> None:
        super().__init__()
        self._variables, self._columns, self._forbids = list(variables), dict(columns), forbids
        self._outputs = [output.astype("float64") for output in outputs]

    @cached_property
    def address(self) -> int:
        """Where the machine code starts in this process."""
        return self._built.address

    def __call__(self, points: Array, size: int, rows: Table | Array = _NO_DATA) -> Array:
        """Evaluate at each point, on a table or one flat row; each result has ``size`` numbers."""
        out = np.empty((len(points), size))
        if isinstance(rows, Table):
            machine.evaluate_each(self.address, points, rows.data, rows.capacity, 0, rows.size, out)
        else:
            machine.evaluate_each(self.address, points, rows, 1, 0, 1, out)
        return out

    def _build(self) -> Any:
        inputs = [*self._variables, *self._columns]
        fgraph = pytensor.function(
            [pytensor.In(variable, borrow=True) for variable in inputs],
            [pytensor.Out(output, borrow=True) for output in self._outputs],
            mode=COMPILED,
            on_unused_input="ignore",
        ).maker.fgraph
        if len(fgraph.inputs) > len(inputs):
            raise ValueError(
                "The model draws a random value that is not one of its variables. Register it, "
                "as in pm.Normal('name', ...), instead of using .dist() in an expression."
            )
        return link(fgraph, self._source(), self._forbids)

    def _source(self) -> str:
        arguments, offset = [], 0
        for variable in self._variables:
            arguments.append(f"carray(pointer(point + {8 * offset}), {variable.type.shape})")
            offset += math.prod(variable.type.shape)
        for column, offset in self._columns.items():
            cell = column.type.shape[1:]
            address = f"data + 8 * ({offset} * capacity + {math.prod(cell)} * start)"
            arguments.append(f"carray(pointer({address}), (stop - start, {str(cell)[1:]})")
        results = [f"results[{i}]" for i in range(len(self._outputs))]
        writes = "".join(f"    at = put({each}, pointer(out), at, size)\n" for each in results)
        # An exception that left a C function would be swallowed, and stale results used. One
        # from Python code passes numba's except, and leaves arrays of size zero.
        return (
            f"global clear_error\nfrom {__name__} import clear_error\n"
            "def entry(point, data, capacity, start, stop, out, size):\n"
            "    try:\n"
            f"        results = graph({', '.join(arguments)})\n"
            "    except Exception:\n"
            "        clear_error()\n"
            "        return 0\n"
            f"    if {'.size + '.join(results)}.size != size:\n"
            "        clear_error()\n"
            "        return 0\n"
            f"    at = 0\n{writes}"
            "    return 1\n"
        )


class GraphFunction(_Lazy):
    """A graph called from Python; random graphs draw from the generator given to each call."""

    def __init__(
        self, inputs: Sequence[Variable], outputs: Sequence[Variable], compiled: bool = False
    ) -> None:
        super().__init__()
        sources = {shared: shared.type() for shared in generators(outputs)}
        self._inputs, self._sources = list(inputs), list(sources.values())
        self._outputs = substitute(outputs, sources)
        self._compiled = compiled

    def __call__(self, *inputs: Array, rng: np.random.Generator | None = None) -> list[Array]:
        function, advances = self._built
        count = len(self._sources)
        rng = rng or np.random.default_rng(0)
        sources = [rng] * count if advances else rng.spawn(count)
        if self._compiled:
            with _ONE_THREAD:
                return function(*inputs, *sources)
        with without_c(), np.errstate(all="ignore"):
            return function(*inputs, *sources)

    def _build(self) -> tuple[Any, bool]:
        function = pytensor.function(
            [*self._inputs, *(pytensor.In(source, mutable=True) for source in self._sources)],
            self._outputs,
            mode=COMPILED if self._compiled else INTERPRETED,
            on_unused_input="ignore",
            trust_input=True,
        )
        # One generator can feed every draw only if each advances it instead of a copy.
        advances = all(
            isinstance(node.op, RandomVariable) and node.op.inplace
            for node in function.maker.fgraph.apply_nodes
            if any(isinstance(variable.type, RandomType) for variable in node.inputs)
        )
        return function, advances
