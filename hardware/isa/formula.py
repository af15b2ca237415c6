"""The arithmetic in which a target file states costs and operand rules."""

from __future__ import annotations

import ast
import math
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from tilewright.hardware.target_file import bad_target
from tilewright.program.errors import InputError, Place


class Facts(NamedTuple):
    """What a formula may ask about an operand."""

    memory: str  # a memory's name, "constant", "index" or "absent"
    dtype: str = ""
    bytes: int = 0  # of one element
    run: int = 1  # elements in each contiguous run
    stride: int = 0  # bytes between neighbours along the innermost axis


_FUNCTIONS = {"min": min, "max": max, "ceil": math.ceil}
_SYNTAX = (
    *(ast.Expression, ast.Constant, ast.Name, ast.Load, ast.Attribute, ast.Call, ast.Tuple),
    *(ast.BinOp, ast.Add, ast.Sub, ast.Mult, ast.Div, ast.FloorDiv, ast.Mod, ast.IfExp),
    *(ast.UnaryOp, ast.USub, ast.Not, ast.BoolOp, ast.And, ast.Or, ast.Compare, ast.cmpop),
)


class Formula:
    """A Python expression that can only do arithmetic on `names` and `constants`. Raises
    ValueError otherwise. `key` and `place` say where it is written, in case it fails later."""

    def __init__(
        self,
        text: str,
        names: Collection[str],
        constants: Mapping[str, float],
        key: str,
        place: Place,
    ) -> None:
        try:
            tree = ast.parse(" ".join(text.split()), mode="eval")
        except SyntaxError as error:
            raise ValueError(f"{text!r} is no expression: {error.msg}") from None
        for node in ast.walk(tree):
            _check(node, [*names, *constants])
        self.text, self._key, self._place = text, key, place
        self.attributes = {n.attr for n in ast.walk(tree) if isinstance(n, ast.Attribute)}
        self._code = compile(tree, "<formula>", "eval")
        self._globals = {"__builtins__": {}, **constants, **_FUNCTIONS}

    def __call__(self, values: Mapping[str, Any]) -> Any:
        try:
            return eval(self._code, self._globals, values)
        except (ArithmeticError, AttributeError, TypeError, ValueError) as error:
            raise self._fault(str(error), values) from None

    def amount(self, values: Mapping[str, Any]) -> float:
        """Its value, which must be a number of cycles."""
        result = self(values)
        if isinstance(result, (int, float)) and 0 <= result < math.inf:
            return result
        raise self._fault(f"{result!r} is no number of cycles", values)

    def _fault(self, cause: str, values: Mapping[str, Any]) -> InputError:
        sizes = ", ".join(f"{name} = {n}" for name, n in values.items() if isinstance(n, int))
        return bad_target(f"{self._key}: {cause}{f' at {sizes}' if sizes else ''}", self._place)


def _check(node: ast.AST, names: Collection[str]) -> None:
    if not isinstance(node, _SYNTAX):
        raise ValueError(f"a formula cannot contain {type(node).__name__}")
    if isinstance(node, ast.Name) and node.id not in names and node.id not in _FUNCTIONS:
        raise ValueError(f"unknown name '{node.id}'; the names are {', '.join(names)}")
    if isinstance(node, ast.Attribute) and node.attr not in Facts._fields:
        raise ValueError(f"an operand has no '{node.attr}', only {', '.join(Facts._fields)}")
    if isinstance(node, ast.Call) and getattr(node.func, "id", None) not in _FUNCTIONS:
        raise ValueError(f"a formula can only call {', '.join(_FUNCTIONS)}")
