"""Says what a target cannot compute."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import chain

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS, IN_ONE_STEP, MARKED_AS
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.integer_ranges import IN_FLOAT32
from tilewright.program.ir.operators import Cast, Gather, Input, Iota, Map, Scatter
from tilewright.program.ir.operators.lookups import rows_of
from tilewright.program.ir.sizes import highest
from tilewright.synthesis.legalize.narrowing import narrowings

# Functions that a chip may well lack, with the step that each needs.
_RARE = {name: name for name in ("floor", "rint", "in_f64", "residue", "quotient")}
_RARE |= {name: IN_ONE_STEP[name] for name in ("remainder", "floor_divide")}
_ELEMENTARY = {
    name
    for name, function in FUNCTIONS.items()
    if function.result == "float" and function.gradient and not function.definition
} - {*MARKED_AS, *IN_ONE_STEP.values(), *_RARE}  # these only say how to round
WRITE_OTHERWISE = "Compute that step outside the kernel, or write it with other operators."


def unsupported(target: Target, cause: str, remedy: str) -> InputError:
    return InputError("unsupported_on_target", f"{target.name} {cause}", remedy)


def require_supported(graph: Graph, target: Target) -> None:
    if lacking := first_lacking(graph, target):
        raise lacking[1]
    for cause in host_causes(graph, target).values():
        raise unsupported(target, cause, "Optimize it as a plan, with that step on the host.")


def first_lacking(graph: Graph, target: Target) -> tuple[Node, InputError] | None:
    """A node for which a search would refuse the graph, as far as that is plain without one."""
    return next(chain(_unstorable(graph, target), _uncomputable(graph, target)), None)


def _unstorable(graph: Graph, target: Target) -> Iterator[tuple[Node, InputError]]:
    for node in (*graph.inputs, *graph.outputs):
        if node.dtype not in target.dtypes:
            remedy = f"Use one of {', '.join(target.dtypes)}."
            yield node, unsupported(target, f"cannot store {node.type}", remedy)


def _uncomputable(graph: Graph, target: Target) -> Iterator[tuple[Node, InputError]]:
    """Only an instruction computes a real function that is not defined by others."""
    for node in graph.nodes:
        name = node.operator.function if isinstance(node.operator, Map) else ""
        if name in _ELEMENTARY and not (name in backend_of(target).functions or _is_constant(node)):
            yield node, unsupported(target, f"has no instruction for {name}", WRITE_OTHERWISE)


def needs_host(graph: Graph, target: Target) -> bool:
    """Whether no one kernel can compute the graph, but a plan with steps on the host can."""
    indirect = any(isinstance(node.operator, Gather | Scatter) for node in graph.nodes)
    return bool(host_causes(graph, target)) or (indirect and any(_unstorable(graph, target)))


def host_causes(graph: Graph, target: Target) -> dict[Node, str]:
    """Why the target leaves each such step to the host, as what follows its name in a sentence."""
    lacking = {node: cause for node in graph.nodes if (cause := _lacking(node, target))}
    return narrowings(graph, target) | lacking


def _lacking(node: Node, target: Target) -> str | None:
    match node.operator:
        case Gather() | Scatter():
            return _lacking_rows(node.operator, node, target)
        case Cast() if _truncates(node.operands[0].dtype, node.dtype) and not (
            backend_of(target).arithmetic.integers and node.dtype in target.dtypes
        ):
            return f"cannot cast {node.operands[0].dtype} to {node.dtype} as NumPy does"
        case Map(name) if name in _RARE and not (
            _RARE[name] in backend_of(target).functions or _is_constant(node)
        ):
            return f"has no instruction for {name}"
    return None


def _lacking_rows(operator: Gather | Scatter, node: Node, target: Target) -> str | None:
    backend, use = backend_of(target), getattr(operator, "function", "read")
    if use not in backend.indirect:
        return f"cannot {use} rows that a tensor names"
    if node.dtype.bits < {"add": 32, "replace": 8}.get(use, 0):
        return f"cannot {use} rows of {node.dtype}"
    counted = highest(rows_of(operator, node.operands[0].type)) < IN_FLOAT32.high
    return None if counted or backend.arithmetic.integers else "cannot count 2^24 rows exactly"


def _is_constant(node: Node) -> bool:
    return not any(isinstance(under.operator, Input | Iota) for under in walk([node]))


def _truncates(source: DType, result: DType) -> bool:
    return not result.is_float and result is not DType.BOOL and not result.holds(source)
