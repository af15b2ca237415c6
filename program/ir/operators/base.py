"""What every operator is: a shape rule, and the meaning of one element."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import DType, promote
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Term

Shape = tuple[int, ...]
At = tuple[Index, ...]


class TensorType(NamedTuple):
    dtype: DType
    shape: Shape

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        """As a kernel has it."""
        return (self.size + 1) // 2 if self.dtype.is_packed else self.size * self.dtype.bytes

    def __str__(self) -> str:
        return f"{self.dtype}[{', '.join(map(str, self.shape))}]"


class Operand(Protocol):
    """An operator's view of one operand while it spells out an element."""

    @property
    def type(self) -> TensorType: ...

    def __call__(self, index: At) -> Term: ...

    def extent(self, axis: int) -> Index:
        """The axis's length, which a proof may have made a symbol."""

    def binder(self, axis: int, taken: frozenset[str]) -> str:
        """A name, not one of `taken`, for a variable that runs along the axis."""


def require(holds: bool, cause: str, remedy: str) -> None:
    if not holds:
        raise InputError("shape_mismatch", cause, remedy)


def require_axes(axes: Sequence[int], operand: TensorType) -> None:
    rank = len(operand.shape)
    valid = len(set(axes)) == len(axes) and all(0 <= axis < rank for axis in axes)
    require(valid, f"{operand} has no axes {list(axes)}", f"Name each axis once, below {rank}.")


def require_count(operands: Sequence[TensorType], count: int) -> None:
    cause = f"the operator takes {count} operands, not {len(operands)}"
    require(len(operands) == count, cause, f"Give it {count}.")


def require_arithmetic(*operands: TensorType) -> None:
    """NumPy would do it in a dtype in which no kernel computes."""
    dtypes = {operand.dtype for operand in operands}
    met, in_int16 = promote(*dtypes), {DType.U8} < dtypes - {DType.BOOL, DType.INT, DType.U4}
    if not met.has_arithmetic or (met is DType.I32 and in_int16 and met not in dtypes):
        cause = f"cannot compute with {' and '.join(map(str, operands))} as stored"
        wider = "np.float32" if met.is_float else "np.int32"
        raise InputError("unknown_dtype", cause, f"Convert first, as in `x.astype({wider})`.")


def free_in(index: Sequence[Index]) -> frozenset[str]:
    return frozenset().union(*(digit.free for digit in index))


def with_item(items: Sequence[Any], axis: int, item: Any) -> tuple[Any, ...]:
    return (*items[:axis], item, *items[axis + 1 :])


class Operator(ABC):
    @abstractmethod
    def infer(self, *operands: TensorType) -> TensorType:
        """The result's type. Raises `InputError` if the operands do not fit."""

    @abstractmethod
    def element(self, index: At, *operands: Operand) -> Term: ...
