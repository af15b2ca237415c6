"""One operation as a rule sees it, and the table of rules."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from jaxlib.mlir import ir

from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.operators import Input, TensorType

_DTYPES = {str(dtype): dtype for dtype in (DType.F32, DType.F16, DType.BF16, DType.I32, DType.I64)}
_DTYPES |= {"i1": DType.BOOL, "i8": DType.I8, "ui8": DType.U8, "i4": DType.I4, "ui4": DType.U4}
_DTYPES |= {"f8E4M3": DType.F8E4M3, "f8E4M3FN": DType.F8E4M3FN, "f8E5M2": DType.F8E5M2}


class Declined(Exception):
    """Why an operation cannot be read."""


@dataclass(frozen=True)
class Call:
    """`run` gives the results of one of the operation's regions, for these arguments."""

    operation: Any
    operands: Sequence[Node]
    run: Callable[[Any, Sequence[Node]], list[Node]]

    @property
    def out(self) -> TensorType:
        return type_of(self.operation.results[0])

    def has(self, name: str) -> bool:
        return name in self.operation.attributes

    def attribute(self, name: str) -> Any:
        return self.operation.attributes[name]

    def integer(self, name: str) -> int:
        return int(self.attribute(name).value)

    def integers(self, name: str, default: Sequence[int] = ()) -> list[int]:
        return [*map(int, self.attribute(name) if self.has(name) else default)]

    def padding(self, rank: int) -> list[tuple[int, int]]:
        given = np.array(self.attribute("padding")) if self.has("padding") else 0
        return [(before, after) for before, after in np.broadcast_to(given, (rank, 2)).tolist()]


Rule = Callable[[Call], Node | Sequence[Node]]
RULES: dict[str, Rule] = {}
_Rule = TypeVar("_Rule", bound=Rule)


def rule(*names: str) -> Callable[[_Rule], _Rule]:
    def register(function: _Rule) -> _Rule:
        RULES.update({name if "." in name else f"stablehlo.{name}": function for name in names})
        return function

    return register


def type_of(value: Any) -> TensorType:
    kind = value.type
    if not (isinstance(kind, ir.RankedTensorType) and kind.has_static_shape):
        raise Declined(f"{kind} is no tensor of fixed sizes")
    if (dtype := _DTYPES.get(str(kind.element_type))) is None:
        raise Declined(f"the dtype {kind.element_type} is not supported")
    if 0 in kind.shape:
        raise Declined("a tensor has no elements")
    return TensorType(dtype, tuple(kind.shape))


def known(node: Node) -> int | None:
    """The value of a scalar integer or truth that no argument affects."""
    nodes = () if node.shape or node.dtype.is_float else walk([node])
    if not nodes or any(isinstance(n.operator, Input) or n.type.size > 4096 for n in nodes):
        return None
    return int(interpret(Graph((), (node,)), [])[0])
