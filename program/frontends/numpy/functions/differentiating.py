"""`ops.grad` and `ops.value_and_grad`, which turn one of the program's functions into another."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from tilewright.program.builders.movement import coordinates, reshape, view
from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy.convert import as_integers, as_node, as_truth
from tilewright.program.frontends.numpy.functions.registry import Reading, Table
from tilewright.program.frontends.numpy.values import (
    Builtin,
    Closure,
    Partial,
    Real,
    Tensor,
    Value,
    describe,
    expected,
)
from tilewright.program.gradients import gradients
from tilewright.program.ir.graph import Node, walk
from tilewright.program.ir.operators import Cast, Reshape, View

TABLE = Table("tilewright.ops.")


@dataclass(frozen=True)
class _Mark(Cast):
    """An identity that tells an argument from equal tensors that reach the function otherwise."""

    serial: tuple[int, int]


@dataclass(frozen=True)
class _Asked:
    function: Value
    positions: tuple[int, ...]
    is_single: bool
    has_aux: bool
    with_value: bool


def _transformed(
    with_value: bool, function: Value, argnums: Value = 0, has_aux: Value = False
) -> Partial:
    if not isinstance(function, Closure | Builtin | Partial):
        raise expected("a function to differentiate", function)
    is_single = not isinstance(argnums, tuple | list | range)
    asked = _Asked(function, as_integers(argnums), is_single, as_truth(has_aux), with_value)
    return Partial(Builtin("tilewright.ops.grad", _differentiated), (asked,))


TABLE.define("grad")(partial(_transformed, False))
TABLE.define("value_and_grad")(partial(_transformed, True))


def _differentiated(reading: Reading, asked: _Asked, /, *given: Value, **keywords: Value) -> Value:
    arguments, marks, now = list(given), dict[Node, Node](), reading.budget.steps_left

    def marked(leaf: Value) -> Tensor:
        node = _float_tensor(leaf, "an argument to differentiate by")
        marks[mark := Node(_Mark(node.dtype, (now, len(marks))), (node,))] = node
        return Tensor(mark)

    positions = _positions(asked.positions, len(arguments))
    for position in positions:
        arguments[position] = each_leaf(reading, marked, arguments[position])
    # The function may write to its arguments, so their structure is kept apart.
    wanted = [each_leaf(reading, as_node, arguments[position]) for position in positions]
    returned = reading.call(asked.function, arguments, keywords)
    result = _result(returned, asked.has_aux)
    slopes = dict(zip(marks, gradients(result, list(marks)), strict=True))
    reading.asked_casts.update(slopes.values())  # a gradient has its argument's dtype
    found = each_leaf(reading, lambda mark: Tensor(slopes[mark]), tuple(wanted))
    found = found[0] if asked.is_single else found
    if asked.with_value:
        return _unmarked(reading, (returned, found), marks)
    return _unmarked(reading, (found, returned[1]) if asked.has_aux else found, marks)


def _positions(asked: tuple[int, ...], count: int) -> list[int]:
    positions = [position % count for position in asked if -count <= position < count]
    if not asked or len(set(positions)) < len(asked):
        cause = f"`argnums` is {list(asked)}, and the call has {count} positional arguments"
        remedy = "Name each once, counting from 0, and pass those arguments by position."
        raise InputError("bad_argument", cause, remedy)
    return positions


def _float_tensor(value: Value, role: str) -> Node:
    if not isinstance(value, Tensor | Real) or not value.node.dtype.is_float:
        cause = f"{role} is {describe(value)}, and only floats have gradients"
        raise InputError("not_differentiable", cause, "Give a float tensor, or use `astype`.")
    return value.node


def _result(returned: Value, has_aux: bool) -> Node:
    is_several = isinstance(returned, tuple | list)
    if is_several != has_aux or (is_several and len(returned) != 2):
        cause = f"the function to differentiate returns {describe(returned)}"
        remedy = "Return one tensor, or with `has_aux=True` a pair of it and anything else."
        raise InputError("bad_result", cause, remedy)
    return _float_tensor(returned[0] if has_aux else returned, "the result to differentiate")


def each_leaf(reading: Reading, change: Callable[[Value], Value], value: Value) -> Value:
    """The same tuples, lists and dictionaries around other leaves."""
    reading.budget.spend()
    if isinstance(value, dict):
        return {key: each_leaf(reading, change, item) for key, item in value.items()}
    if isinstance(value, tuple | list):
        return type(value)(each_leaf(reading, change, item) for item in value)
    return change(value)


def _unmarked(reading: Reading, value: Value, marks: Mapping[Node, Node]) -> Value:
    """The value as if the function had been given the arguments themselves."""
    new = dict(marks)

    def restored(leaf: Value) -> Value:
        if not isinstance(leaf, Tensor):
            return leaf
        for node in walk([leaf.node], stop=new):
            if node not in new:
                new[node] = _rebuilt(node, tuple(new[operand] for operand in node.operands))
            if node in reading.asked_casts:
                reading.asked_casts.add(new[node])
        return Tensor(reading.budget.admit(new[leaf.node]))

    return each_leaf(reading, restored, value)


def _rebuilt(node: Node, operands: tuple[Node, ...]) -> Node:
    if operands == node.operands:
        return node
    if isinstance(node.operator, View):
        return view(operands[0], node.shape, node.operator.source(coordinates(len(node.shape))))
    if isinstance(node.operator, Reshape):
        return reshape(operands[0], node.shape)
    return Node(node.operator, operands)
