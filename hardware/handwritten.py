"""What `tilewright profile` gives a back end, and gets from it."""

from __future__ import annotations

import ast
import re
from typing import Any, NamedTuple

from tilewright.program.errors import InputError
from tilewright.program.ir.operators import TensorType
from tilewright.program.limits import DEFAULT_LIMITS
from tilewright.program.spelling import parse_dtype

TENSOR_TYPE = re.compile(r"\s*(\w+)\s*\[\s*((?:[1-9]\d{0,17}\s*(?:,\s*|(?=\])))*)\]\s*")


class Profiled(NamedTuple):
    report: dict[str, Any]
    trace: str


def read_input(name: str, text: str) -> object:
    """A tensor's type, such as `bf16[8, 4]`, or a Python literal."""
    if found := TENSOR_TYPE.fullmatch(text):
        tensor = TensorType(parse_dtype(found[1]), tuple(map(int, re.findall(r"\d+", found[2]))))
        DEFAULT_LIMITS.require_tensor(tensor)
        return tensor
    try:
        return ast.literal_eval(text)
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        remedy = f"Write it as in {name}=bf16[512,2048], or {name}=4."
        cause = f"`{text[:80]}` is neither a tensor type nor a Python literal"
        raise InputError("bad_type", cause, remedy) from None
