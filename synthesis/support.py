"""Refuses programs that a target cannot compute, and states what the others assume."""

from __future__ import annotations

from tilewright.hardware.target import Target
from tilewright.program.dtypes import DType
from tilewright.program.errors import InputError
from tilewright.program.graph import Graph
from tilewright.program.operators import Cast, Gather


def unsupported(target: Target, cause: str, remedy: str) -> InputError:
    return InputError("unsupported_on_target", f"{target.name} {cause}", remedy)


def require_supported(graph: Graph, target: Target) -> None:
    for node in (*graph.inputs, *graph.outputs):
        if node.dtype not in target.syntax.dtypes:
            remedy = f"Use one of {', '.join(target.syntax.dtypes)}."
            raise unsupported(target, f"cannot store {node.type}", remedy)
    for node in graph.nodes:
        if isinstance(node.operator, Gather):
            remedy = "Look the rows up before the kernel, and pass them as an argument."
            raise unsupported(target, "cannot index one tensor with another", remedy)
        if isinstance(node.operator, Cast) and _truncates(node.operands[0].dtype, node.dtype):
            cause = f"cannot cast {node.operands[0].dtype} to {node.dtype} as NumPy does"
            raise unsupported(target, cause, "Return the value as it is, and cast it afterwards.")


def _truncates(source: DType, result: DType) -> bool:
    return not result.is_float and result is not DType.BOOL and not result.holds(source)


def integer_preconditions(graph: Graph) -> list[str]:
    """Engines compute in float32, which neither wraps around nor holds every int32."""
    dtypes = {node.dtype for node in graph.nodes if node.operands} & {DType.I8, DType.I32}
    dtypes |= {node.dtype for node in graph.inputs} & {DType.I32}
    return [
        f"{dtype} values stay within ±{127 if dtype is DType.I8 else '2^24'}"
        for dtype in sorted(dtypes)
    ]
