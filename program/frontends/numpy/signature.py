"""The types of a program's arguments, from annotations such as `"bf16[M, D // 2]"`."""

from __future__ import annotations

import ast
import re

from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.numpy.convert import as_integer
from tilewright.program.frontends.numpy.source import parse
from tilewright.program.frontends.numpy.statements import Evaluator
from tilewright.program.ir.operators import TensorType
from tilewright.program.spelling import DTYPES, parse_dtype

_TYPE = re.compile(r"\s*(?:np\.|numpy\.)?(\w+)\s*(\[.*\])\s*", re.DOTALL)
_LONGEST_TYPE = 2000
_ELSEWHERE = 0  # the line number of syntax that is not part of the file's own tree
_FORM = "Write a dtype and sizes, such as `bf16[512, K]`, or `f32[]` for a scalar."


def names_in(text: str) -> set[str]:
    """The variables that a type's sizes may mention."""
    return set(re.findall(r"[^\W\d]\w*", text[:_LONGEST_TYPE].partition("[")[2]))


def written_type(annotation: ast.expr | None) -> str | ast.expr | None:
    """An annotation's type as text, or the expression that may give that text."""
    match annotation:
        case ast.Constant(str(text)):
            plain = text.rpartition(".")[2] in ("int", "float", "bool", "str", "ndarray")
            return None if plain else text
        case ast.Subscript(ast.Name(name)) if name.lower() in DTYPES:
            return ast.unparse(annotation)
        case ast.Subscript(
            ast.Name("Annotated") | ast.Attribute(attr="Annotated"), ast.Tuple(items)
        ):
            return next(filter(None, map(written_type, items[1:])), None)
        case ast.Name() | ast.JoinedStr():
            return annotation
    return None


def tensor_type(evaluator: Evaluator, text: str, place: Place) -> TensorType:
    """The type that the text spells. Its sizes are expressions over the module's constants."""
    try:
        match = _TYPE.fullmatch(text) if len(text) <= _LONGEST_TYPE else None
        sizes = _sizes(match[2], evaluator) if match else None
        if match is None or sizes is None:
            raise InputError("bad_type", f"`{text[:80]}` is not a tensor type", _FORM)
        shape = tuple(as_integer(evaluator.evaluate(size, evaluator.module)) for size in sizes)
        found = TensorType(parse_dtype(match[1]), shape)
        evaluator.budget.limits.require_tensor(found)
        return found
    except InputError as error:
        own = error.place is None or error.place.line == _ELSEWHERE
        remedy = error.remedy
        if own and error.code == "unknown_name":
            remedy = remedy.replace(
                "Define it or import it.", "Define it, or give `--dim NAME=SIZE`."
            )
        raise InputError(error.code, error.cause, remedy, place if own else error.place) from None


def _sizes(text: str, evaluator: Evaluator) -> list[ast.expr] | None:
    try:
        tree = parse(text, evaluator.budget.limits)
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if isinstance(node, ast.expr):
            node.lineno = _ELSEWHERE
    match tree.body:
        case [ast.Expr(ast.List(sizes))]:
            return sizes
    return None
