"""The names that a kernel passes around: operators, engines, memories and dtypes."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import DType
from tilewright.program.spelling import listing

# As in NKI, a dtype is its name. Unsigned integers and booleans are computed as signed integers.
DTYPES = {
    "float32": DType.F32,
    "bfloat16": DType.BF16,
    "float16": DType.F16,
    "float8_e4m3": DType.F8E4M3,
    "float8_e5m2": DType.F8E5M2,
    "int32": DType.I32,
    "uint32": DType.I32,
    "int8": DType.I8,
    "uint8": DType.I8,
    "bool": DType.I8,
}
# A kernel may name any of these. Only a tensor needs a dtype that is simulated.
DTYPE_NAMES = (
    *DTYPES,
    *("int16", "uint16", "tfloat32", "float8_e4m3fn", "float8_e8m0fnu"),
    *("float4_e2m1fn_x4", "float8_e4m3fn_x4", "float8_e5m2_x4"),
)
_SYNONYMS = {
    **dict.fromkeys(["nl.max", "nl.amax"], "nl.maximum"),
    **dict.fromkeys(["nl.min", "nl.amin"], "nl.minimum"),
    "nl.sum": "nl.add",
}


@dataclass(frozen=True, eq=False, repr=False)
class Operator:
    """Such as `nl.add`: an instruction's operator, and a function on tiles."""

    name: str
    apply: Callable[..., Any]

    def __call__(self, *positional: Any, **named: Any) -> Any:
        return self.apply(self, *positional, **named)

    def __repr__(self) -> str:
        return f"nl.{self.name}"


def spelled(value: object) -> str:
    """A value as a target's templates print it."""
    if isinstance(value, np.ufunc) or getattr(value, "__module__", "") == "numpy":
        value = f"nl.{getattr(value, '__name__', value)}"
    return _SYNONYMS.get(str(value), str(value))


def dtype_name(dtype: Any) -> str:
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    if name not in DTYPES:
        raise unsupported(f"the dtype {name}", f"Use one of {listing(DTYPES)}.")
    return name


def broken(cause: str, remedy: str) -> InputError:
    """The kernel would not compile, or not run, on the chip."""
    return InputError("broken_rule", cause, remedy)


def unsupported(what: str, remedy: str = "docs/guide/profile.md lists what is.") -> InputError:
    """The kernel may be right, but the simulator has no model of this."""
    return InputError("unknown_instruction", f"{what} is not simulated", remedy)
