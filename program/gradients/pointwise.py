"""The gradient of a map, from the formula in its function's record."""

from __future__ import annotations

from collections.abc import Mapping
from fractions import Fraction

from tilewright.program.analysis.jumps import function_of
from tilewright.program.builders.arithmetic import exact_value
from tilewright.program.builders.movement import broadcast, constant
from tilewright.program.gradients.algebra import mapped
from tilewright.program.gradients.cotangents import Cotangent, Site, cropped
from tilewright.program.ir.functions import FUNCTIONS
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import View
from tilewright.program.ir.terms import NOUGHT, Apply, Number, Read, Symbol, Term, number

_MINUS_ONE = number(-1)
_DEEPEST_DIVISOR = 4


def through_map(site: Site, cotangent: Cotangent, position: int) -> Cotangent | None:
    """The part of the cotangent that goes to one operand."""
    function = FUNCTIONS[function_of(site.node) or ""]
    assert function.gradient
    if function.name == "exp" and (bounded := _through_logistic(site, cotangent.value)):
        return Cotangent(bounded, cotangent.guards)
    nodes = cotangent.value, site.result, *map(site.operand, range(function.arity))
    values, shape = {f"v{n}": node for n, node in enumerate(nodes)}, cotangent.value.shape
    term = function.gradient(*(Read(name, ()) for name in values))[position]
    guards = cotangent.guards
    if isinstance(term, Apply) and term.function == "where" and NOUGHT in term.arguments[1:]:
        condition, then, otherwise = term.arguments
        guards = (*guards, (broadcast(_built(condition, values), shape), otherwise is NOUGHT))
        term = then if otherwise is NOUGHT else otherwise
    return None if term is NOUGHT else Cotangent(broadcast(_built(term, values), shape), guards)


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


def _through_logistic(power: Site, cotangent: Node) -> Node | None:
    """`(h / (c + e)) * e` as `h * (1 - c / (c + e))`, which survives an `e` that overflows."""
    if not (found := _without_divisor(cotangent, power, _DEEPEST_DIVISOR)):
        return None
    return mapped("multiply", found[0], mapped("subtract", 1, found[1]))


def _without_divisor(node: Node, power: Site, depth: int) -> tuple[Node, Node] | None:
    """`h` and `c / (c + e)`, if the node is `h / (c + e)` for the power `e` and a constant `c`."""
    whole = _uncropped(node, power)
    function, operands = function_of(whole), whole.operands
    if whole is not node:
        operands = tuple(cropped(operand, power.margins) for operand in operands)
    if function in ("divide", "reciprocal") and (offset := _offset(operands[-1], power)):
        if function == "reciprocal":
            return constant(1), mapped("multiply", node, offset)
        return operands[0], mapped("divide", offset, operands[1])
    factors = {"multiply": (1, 0), "negative": (0,), "divide": (0,)}.get(function or "", ())
    for n in factors if depth else ():
        if function and (found := _without_divisor(operands[n], power, depth - 1)):
            return mapped(function, *operands[:n], found[0], *operands[n + 1 :]), found[1]
    return None


def _uncropped(node: Node, site: Site) -> Node:
    source = node.operands[0] if site.margins and isinstance(node.operator, View) else node
    is_crop = source.shape == site.node.shape and cropped(source, site.margins) is node
    return source if is_crop else node


def _offset(node: Node, power: Site) -> Fraction | None:
    whole = _uncropped(node, power)
    if function_of(whole) != "add" or power.node not in whole.operands:
        return None
    offset = exact_value(whole.operands[whole.operands[0] is power.node])
    return offset if offset and offset > 0 else None
