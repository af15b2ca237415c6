"""Matching a call's arguments to the parameters of one of the program's functions."""

from __future__ import annotations

from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy.values import Closure, Value
from tilewright.program.spelling import listing, suggestion


def bind(function: Closure, arguments: list[Value], keywords: dict[str, Value]) -> dict[str, Value]:
    spec = function.definition.args
    positional = [parameter.arg for parameter in (*spec.posonlyargs, *spec.args)]
    every = positional + [parameter.arg for parameter in spec.kwonlyargs]
    nameable = set(every[len(spec.posonlyargs) :])

    def refusal(problem: str, hint: str = "") -> InputError:
        remedy = f"{hint}It takes: {listing(every) or 'nothing'}."
        return InputError("bad_argument", f"`{function.name}` {problem}", remedy)

    values = dict(zip(positional, arguments, strict=False))
    if spec.vararg:
        values[spec.vararg.arg] = tuple(arguments[len(positional) :])
    elif len(arguments) > len(positional):
        raise refusal(f"takes {len(positional)} arguments, not {len(arguments)}")
    if spec.kwarg:
        values[spec.kwarg.arg] = {}
    for name, value in keywords.items():
        if name in nameable and name in values:
            raise refusal(f"is given `{name}` twice")
        if name in nameable:
            values[name] = value
        elif spec.kwarg:
            values[spec.kwarg.arg][name] = value
        else:
            raise refusal(f"has no parameter `{name}`", suggestion(name, every))
    values = function.defaults | values
    if missing := [name for name in every if name not in values]:
        raise refusal(f"is not given `{missing[0]}`")
    return values
