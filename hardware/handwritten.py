"""What `tilewright profile` gives a back end, and gets from it."""

from __future__ import annotations

import ast
import re
from contextlib import suppress
from typing import Any, NamedTuple

from tilewright.program.errors import InputError
from tilewright.program.ir.operators import TensorType
from tilewright.program.limits import DEFAULT_LIMITS
from tilewright.program.spelling import DTYPES, parse_dtype

TENSOR_TYPE = re.compile(r"\s*(\w+)\s*\[\s*((?:[1-9]\d{0,17}\s*(?:,\s*|(?=\])))*)\]\s*")
_UNREADABLE = SyntaxError, ValueError, TypeError, RecursionError, MemoryError


class Profiled(NamedTuple):
    report: dict[str, Any]
    trace: str


class Expression(NamedTuple):
    """Python that is evaluated among the names of the kernel's file."""

    text: str

    @staticmethod
    def remedy(name: str) -> str:
        return f"Write it as in {name}=bf16[512,2048], {name}=4, or {name}=nl.float32."


def read_input(name: str, text: str) -> object:
    """A tensor's type, such as `bf16[8, 4]`, a Python literal, or an expression."""
    if found := TENSOR_TYPE.fullmatch(text):
        tensor = TensorType(parse_dtype(found[1]), tuple(map(int, re.findall(r"\d+", found[2]))))
        DEFAULT_LIMITS.require_tensor(tensor)
        return tensor
    with suppress(*_UNREADABLE):
        return ast.literal_eval(text)
    with suppress(*_UNREADABLE):
        ast.parse(text, mode="eval")
        if text.partition("[")[0].strip().lower() not in DTYPES:
            return Expression(text)
    cause = f"`{text[:80]}` is neither a tensor type nor a Python expression"
    raise InputError("bad_type", cause, Expression.remedy(name))
