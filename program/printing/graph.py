"""A graph as a few lines of NumPy-like text, for people to read."""

from __future__ import annotations

import itertools
import string
from collections import Counter
from collections.abc import Sequence
from decimal import Decimal
from enum import IntEnum
from fractions import Fraction
from typing import NamedTuple

from tilewright.program.ir import operators as ops
from tilewright.program.ir.graph import Graph, Node, size_value, walk
from tilewright.program.printing.views import describe_view, spelt, stretched_axes

_MOST_LINES = 60
_LONGEST_INLINED = 88
_MOST_LISTED = 12
_LETTERS = string.ascii_lowercase[8:] + string.ascii_lowercase[:8] + string.ascii_uppercase


class Binding(IntEnum):
    """How tightly an expression holds together. `@` is given parentheses that Python would not
    need, since the order of products is what a reader looks for."""

    COMPARISON = 0
    SUM = 1
    MATMUL = 2
    PRODUCT = 3
    SIGN = 4
    POWER = 5
    ATOM = 6


class Text(NamedTuple):
    text: str
    binding: Binding = Binding.ATOM

    def at(self, least: int) -> str:
        return self.text if self.binding >= least else f"({self.text})"


_COMPARISONS = {"less": "<", "less_equal": "<=", "greater": ">", "greater_equal": ">="}
_COMPARISONS |= {"equal": "==", "not_equal": "!="}
_INFIX = {name: (sign, Binding.COMPARISON) for name, sign in _COMPARISONS.items()}
_INFIX |= {"add": ("+", Binding.SUM), "subtract": ("-", Binding.SUM)}
_INFIX |= {"multiply": ("*", Binding.PRODUCT), "divide": ("/", Binding.PRODUCT)}
_REDUCTIONS = {"add": "sum", "maximum": "max", "minimum": "min"}


def format_graph(graph: Graph, names: Sequence[str]) -> str:
    """A line for each value that is shared or long, then the results. `names` are the inputs'.

    Broadcasts that a reader would assume are left out, and so is the middle of a long program."""
    nodes = walk(graph.outputs)
    uses = _uses(nodes, graph.outputs)
    texts = {node: Text(name) for node, name in zip(graph.inputs, names, strict=True)}
    fresh = (name for n in itertools.count() if (name := f"t{n}") not in names)
    lines = []
    for node in nodes:
        if node in texts:
            continue
        text = texts[node] = _text(node, _operand_texts(node, texts))
        shared = uses[node] > 1 and not _is_repeated(node)
        inner = uses[node] and (node not in graph.outputs or uses[node] > 1)
        if shared or (inner and len(text.text) > _LONGEST_INLINED):
            texts[node] = Text(next(fresh))
            lines.append(f"{texts[node].text} = {text.text}")
    if len(lines) > _MOST_LINES:
        lines[_MOST_LINES - 10 : -9] = [f"... {len(lines) - _MOST_LINES + 1:,} more lines ..."]
    return "\n".join([*lines, _listed([texts[output] for output in graph.outputs])])


def _is_repeated(node: Node) -> bool:
    """Whether the node reads better written out at each use than with a name."""
    return not node.operands or isinstance(node.operator, ops.View)


def _uses(nodes: Sequence[Node], outputs: Sequence[Node]) -> Counter[Node]:
    uses = Counter(outputs)
    for node in reversed(nodes):
        times = uses[node] if _is_repeated(node) else min(uses[node], 1)
        for operand in _shown_operands(node):
            uses[operand] += times
    return uses


def _shown_operands(node: Node) -> Sequence[Node]:
    if not _broadcasts(node):
        return node.operands
    return [operand.operands[0] if _is_implied(operand) else operand for operand in node.operands]


def _broadcasts(node: Node) -> bool:
    """Whether the node is a map that keeps its shape if its operands are not stretched."""
    stretched = (
        stretched_axes(o.operator) if isinstance(o.operator, ops.View) else set()
        for o in node.operands
    )
    return isinstance(node.operator, ops.Map) and not set.intersection(*stretched)


def _operand_texts(node: Node, texts: dict[Node, Text]) -> list[Text]:
    def thin(operand: Node) -> Text:
        if not isinstance(operand.operator, ops.View) or texts[operand].text.isidentifier():
            return texts[operand]
        if size_value(operand):
            return texts[operand]
        source = operand.operands[0]
        inner = texts[source].at(Binding.ATOM)
        return Text(describe_view(operand.operator, source.shape, inner, stretch=False))

    return [thin(o) if _broadcasts(node) else texts[o] for o in _shown_operands(node)]


def _is_implied(node: Node) -> bool:
    """Whether the node is a broadcast that NumPy makes itself, or one that `keepdims` would."""
    if not isinstance(view := node.operator, ops.View) or any(view.starts):
        return False
    source, axes = node.operands[0], range(len(view.shape))
    if _spreads(view, source.shape, axes[max(len(axes) - len(source.shape), 0) :]):
        return True
    reduced = _reduced_axes(source)
    return bool(reduced) and _spreads(view, source.shape, [a for a in axes if a not in reduced])


def _reduced_axes(node: Node) -> tuple[int, ...]:
    """The axes of a reduction that the node is, or is computed from element by element."""
    nearby = [node]
    for near in itertools.islice(nearby, 32):
        if isinstance(near.operator, ops.Reduce):
            return near.operator.axes
        if isinstance(near.operator, ops.Map | ops.Cast):
            nearby += near.operands
    return ()


def _spreads(view: ops.View, source: ops.Shape, axes: Sequence[int]) -> bool:
    """Whether the view lays the source's axes, whole, along these axes of its own."""
    return len(axes) == len(source) and all(
        extent == 1 or (extent == view.shape[axis] and row == _unit(axis, len(row)))
        for extent, axis, row in zip(source, axes, view.steps, strict=True)
    )


def _unit(axis: int, rank: int) -> tuple[int, ...]:
    return tuple(int(n == axis) for n in range(rank))


def _listed(items: Sequence[Text]) -> str:
    texts = [item.text for item in items]
    if len(texts) > _MOST_LISTED:
        texts[_MOST_LISTED - 2 : -1] = ["..."]
    return ", ".join(texts)


def _call(function: str, operands: Sequence[Text], *options: str) -> Text:
    return Text(f"{function}({', '.join([_listed(operands), *options])})")


def _text(node: Node, operands: Sequence[Text]) -> Text:
    match node.operator:
        case ops.Constant(value, dtype):
            return _number(value, dtype.is_float)
        case ops.Iota(extent):
            return Text(f"arange({extent})")
        case ops.Map(function):
            return _map(function, operands)
        case ops.Cast(dtype):
            return operands[0] if not dtype.is_stored else _call(dtype.value, operands)
        case ops.Reduce(function, axes):
            return _call(
                _REDUCTIONS[function], operands, f"axis={axes[0] if len(axes) == 1 else axes}"
            )
        case ops.LinearScan(axis=axis):
            return _call("linear_scan", operands, f"axis={axis}")
        case ops.Scan(function, axis):
            return _call(f"cum{_REDUCTIONS[function]}", operands, f"axis={axis}")
        case ops.Contract() as contract:
            return _product(contract, *operands)
        case ops.View() if size := size_value(node):
            return Text(f"({size})" if " " in str(size) else str(size))
        case ops.View() as view:
            return Text(describe_view(view, node.operands[0].shape, operands[0].at(Binding.ATOM)))
        case ops.Reshape(shape):
            return Text(f"{operands[0].at(Binding.ATOM)}.reshape({', '.join(map(str, shape))})")
        case ops.Pad(widths):
            return _call("pad", operands[:1], spelt(widths), f"fill={operands[1].text}")
        case ops.Concatenate(axis):
            return Text(f"concatenate([{_listed(operands)}], axis={axis})")
        case ops.Gather(axis, batch, span):
            more = [f"batch={batch}"] * (batch > 0) + [f"span={span}"] * (span > 1)
            return _call("take", operands, f"axis={axis}", *more)
        case ops.Scatter(axis, span, function):
            name = "scatter_add" if function == "add" else "scatter"
            return _call(name, operands, f"axis={axis}", *[f"span={span}"] * (span > 1))
        case ops.Input(position):
            return Text(f"in{position}")
    return _call(type(node.operator).__name__.lower(), operands)


def _number(value: Fraction | str, is_float: bool) -> Text:
    """The shorter of the fraction and the decimal, if the decimal is exact."""
    if isinstance(value, str):
        return Text(value)
    sign = Binding.SIGN if value < 0 else Binding.ATOM
    if max(abs(value.numerator), value.denominator).bit_length() > 1000:
        return Text(f"{Decimal(value.numerator) / value.denominator:.9g}", sign)
    decimal, ratio = repr(float(value)), str(value)
    if is_float and Fraction(decimal) == value and len(decimal) <= len(ratio) + 1:
        return Text(decimal, sign)
    if len(ratio) > 24:
        return Text(decimal, sign)
    return Text(ratio, sign if value.denominator == 1 else Binding.MATMUL)


def _map(function: str, operands: Sequence[Text]) -> Text:
    if function in _INFIX:
        sign, binding = _INFIX[function]
        left = operands[0].at(max(binding, Binding.SUM))
        return Text(f"{left} {sign} {operands[1].at(binding + 1)}", binding)
    if function == "negative":
        return Text(f"-{operands[0].at(Binding.POWER)}", Binding.SIGN)
    if function == "reciprocal":
        return Text(f"1 / {operands[0].at(Binding.SIGN)}", Binding.PRODUCT)
    if function in ("square", "power"):
        exponent = operands[1].at(Binding.ATOM) if function == "power" else "2"
        return Text(f"{operands[0].at(Binding.ATOM)}**{exponent}", Binding.POWER)
    return _call(function, operands)


def _product(contract: ops.Contract, left: Text, right: Text) -> Text:
    if _is_matmul(contract):
        return Text(f"{left.at(Binding.SIGN)} @ {right.at(Binding.SIGN)}", Binding.MATMUL)
    letters = dict(zip(dict.fromkeys(contract.left + contract.right), itertools.cycle(_LETTERS)))
    first, second, result = (
        "".join(letters[label] for label in labels)
        for labels in (contract.left, contract.right, contract.result)
    )
    return _call("einsum", [Text(f'"{first},{second}->{result}"'), left, right])


def _is_matmul(contract: ops.Contract) -> bool:
    left, right = contract.left, contract.right
    if not (left and right) or left[-1] != right[-2:][0]:
        return False
    short, long = sorted([left[:-2], right[:-2]], key=len)
    result = (*long, *left[-2:-1], *right[-2:][1:])
    aligned = long[len(long) - len(short) :] == short
    return aligned and contract.result == result and left[-1] not in result
