"""The gradient of a map, from the formula in its function's record."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tilewright.program.arithmetic import exact_value
from tilewright.program.arrange import broadcast
from tilewright.program.build import constant
from tilewright.program.functions import FUNCTIONS
from tilewright.program.gradients.algebra import function_of, mapped, total
from tilewright.program.graph import Node
from tilewright.program.terms import NOUGHT, Apply, Number, Read, Symbol, Term, number

_MINUS_ONE = number(-1)
_DEEPEST_DIVISOR = 4
_MOST_GUARDS = 4  # each is applied again wherever a chain of maps forks


class Guarded(NamedTuple):
    """A cotangent that is `value` where each guard has its truth, and 0 elsewhere.

    Guards are applied after the maps that follow, so an infinite slope in a branch that is not
    taken gives 0 and not NaN."""

    value: Node
    guards: tuple[tuple[Node, bool], ...] = ()

    def tensor(self) -> Node:
        value = self.value
        for condition, truth in self.guards:
            value = mapped("where", condition, *((value, 0) if truth else (0, value)))
        return value


def guarded_total(parts: Sequence[Guarded]) -> Guarded:
    """The guards that all the parts have are kept."""
    common = tuple(guard for guard in parts[0].guards if all(guard in p.guards for p in parts))
    common = common[-_MOST_GUARDS:]
    rest = (Guarded(p.value, tuple(g for g in p.guards if g not in common)) for p in parts)
    return Guarded(total([part.tensor() for part in rest]), common)


def through_map(node: Node, cotangent: Guarded, position: int) -> Guarded | None:
    """The part of the cotangent that goes to one operand."""
    function = FUNCTIONS[function_of(node) or ""]
    assert function.gradient
    if function.name == "exp" and (bounded := _through_logistic(node, cotangent.value)):
        return Guarded(bounded, cotangent.guards)
    values = {f"v{n}": value for n, value in enumerate((cotangent.value, node, *node.operands))}
    term = function.gradient(*(Read(name, ()) for name in values))[position]
    guards = cotangent.guards
    if isinstance(term, Apply) and term.function == "where" and NOUGHT in term.arguments[1:]:
        condition, then, otherwise = term.arguments
        guards = (*guards, (broadcast(_built(condition, values), node.shape), otherwise is NOUGHT))
        term = then if otherwise is NOUGHT else otherwise
    return None if term is NOUGHT else Guarded(broadcast(_built(term, values), node.shape), guards)


def _built(term: Term, values: Mapping[str, Node]) -> Node:
    match term:
        case Read(name):
            return values[name]
        case Number(value):
            return constant(value)
        case Symbol(name):
            return constant(name)
        case Apply("multiply", (left, right)) if right is _MINUS_ONE:
            return mapped("negative", _built(left, values))
        case Apply("multiply", (left, Apply("reciprocal", (right,)))):
            return mapped("divide", _built(left, values), _built(right, values))
        case Apply(function, arguments):
            return mapped(function, *(_built(argument, values) for argument in arguments))
    raise TypeError(term)


def _through_logistic(power: Node, cotangent: Node) -> Node | None:
    """`(h / (c + e)) * e` as `h * (1 - c / (c + e))`, which survives an `e` that overflows."""
    if not (found := _without_divisor(cotangent, power, _DEEPEST_DIVISOR)):
        return None
    rest, divisor = found
    offset = divisor.operands[divisor.operands[0] is power]
    return mapped("multiply", rest, mapped("subtract", 1, mapped("divide", offset, divisor)))


def _without_divisor(node: Node, power: Node, depth: int) -> tuple[Node, Node] | None:
    """`h` and `d`, if the node is `h / d` and `d` is the power plus a constant."""
    function, operands = function_of(node), node.operands
    if function in ("divide", "reciprocal") and _is_offset(operands[-1], power):
        return operands[0] if function == "divide" else constant(1), operands[-1]
    factors = {"multiply": (1, 0), "negative": (0,), "divide": (0,)}.get(function or "", ())
    for n in factors if depth else ():
        if function and (found := _without_divisor(operands[n], power, depth - 1)):
            return mapped(function, *operands[:n], found[0], *operands[n + 1 :]), found[1]
    return None


def _is_offset(node: Node, power: Node) -> bool:
    if function_of(node) != "add" or power not in node.operands:
        return False
    return any((exact_value(operand) or 0) > 0 for operand in node.operands)
