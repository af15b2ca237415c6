"""Compares the first-order rounding bounds of two equal expressions, from their graphs.

Up to a small factor, a bound is a sum of the sizes of products, such as |x||w| + |x||a||b| for
`x @ (w + a @ b)`. Indices and constant factors are left out, which makes it a set of products. A
sum that may cancel exact operands is one factor, since its error is small beside its own size and
not beside theirs. So is the square of a sum, which keeps its sign."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Hashable, Iterator, Sequence
from enum import Enum, auto
from functools import cache
from itertools import product

from tilewright.program.analysis.jumps import function_of, is_sum, rounds_nothing
from tilewright.program.analysis.signs import signs
from tilewright.program.builders.arithmetic import exact_value, is_power_of_two
from tilewright.program.interpreter.graph import widens
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import HELD, MARKED_AS
from tilewright.program.ir.graph import Node, walk
from tilewright.program.ir.integer_ranges import constant_nodes
from tilewright.program.ir.operators import (
    Cast,
    Concatenate,
    Contract,
    Input,
    Pad,
    Reduce,
    Reshape,
    Scan,
    View,
)

Product = frozenset[tuple[Hashable, int]]  # factors, with their powers
Products = frozenset[Product]

_UNIT: Products = frozenset([frozenset()])
_MOST_PRODUCTS = 256
_SCALINGS = ("multiply", "divide", "ratio")


class Bound(Enum):
    KEPT = auto()
    WORSE = auto()
    UNKNOWN = auto()  # it may cancel, and has functions that the other side lacks


class Magnitudes:
    """Of the nodes under the roots. Both sides share the `leaves`, and so their errors.

    Sums of whole numbers round nothing, so the `cautious` take a sum of exact terms for exact."""

    def __init__(
        self, roots: Sequence[Node], leaves: Collection[Node] = (), cautious: bool = False
    ) -> None:
        nodes, self._cautious = walk(roots), cautious
        self._leaves, self._signs = set(leaves), signs(nodes)
        self._constants = constant_nodes(nodes, varying=(Input,))  # with positions and their masks
        self._rounded: dict[Node, bool] = {}
        for node in nodes:
            self._rounded[node] = self._carries_error(node)
        self._inside = walk(roots, stop=self._leaves)
        self._tables = cache(self._table)
        self.expanded = self._tables(frozenset())

    def compare(self, before: Node, after: Node) -> Bound:
        """The arguments of a function that both apply are compared too."""
        old, new = (walk([side], stop=self._leaves) for side in (before, after))
        sizes = self._tables(frozenset(filter(None, map(self._whole, old))))
        calls: dict[Products, list[Node]] = {}
        for call in filter(self._is_call, old):
            calls.setdefault(self.expanded[call], []).append(call)
        shared = [
            n for n in filter(self._is_call, new) if n not in old and self.expanded[n] in calls
        ]
        for call in shared:
            if not any(
                _covers(sizes, c.operands, call.operands) for c in calls[self.expanded[call]]
            ):
                return Bound.WORSE
        adds = any(is_sum(node) or self._may_cancel(node) for node in self._outermost(after))
        if not adds or _covers(sizes, [before], [after]):
            return Bound.KEPT
        known = {factor for node in old for factor in _factors(sizes[node])}
        if known.issuperset(_factors(sizes[after])):
            return Bound.WORSE
        sums = {self.expanded[node] for node in old if self._may_cancel(node)}
        risky = (n for n in self._outermost(after) if self._may_cancel(n) and self._rounds_in(n))
        return Bound.KEPT if sums.issuperset(self.expanded[n] for n in risky) else Bound.UNKNOWN

    def _outermost(self, root: Node) -> list[Node]:
        """The arithmetic at the top, outside any function."""
        ends = self._leaves.union(filter(self._is_call, self._inside))
        return [node for node in walk([root], stop=ends) if node not in ends]

    def _rounds_in(self, node: Node) -> bool:
        inner = (n for n in walk(node.operands, stop=self._leaves) if n not in self._leaves)
        return any(self._rounded[n] and not rounds_nothing(n) for n in inner)

    def _carries_error(self, node: Node) -> bool:
        """Whether it is off by as much as a rounding of its own size, in the source too."""
        function = function_of(node)
        fixed = function in MARKED_AS or (
            isinstance(node.operator, Cast) and not rounds_nothing(node)
        )
        if fixed or node in self._constants or not (node.operands and node.dtype.is_float):
            return False
        if function == "where" or isinstance(node.operator, Concatenate):
            return all(
                self._rounded[o] or o in self._constants for o in node.operands[bool(function) :]
            )
        exact = function == "multiply" and any(map(_scales_exactly, node.operands))
        exact |= function in _SCALINGS and is_power_of_two(node.operands[1])
        adds = function in ("add", "subtract") or isinstance(node.operator, Reduce | Scan)
        if exact or (adds and self._cautious) or rounds_nothing(node) or function == HELD:
            return any(self._rounded[operand] for operand in node.operands)
        return True

    def _may_cancel(self, node: Node) -> bool:
        adds = function_of(node) in ("add", "subtract") and node.dtype.is_float
        if not adds or node in self._leaves or node in self._constants:
            return False
        return not self._signs[node] and len(set(node.operands)) > 1

    def _whole(self, node: Node) -> Hashable:
        """The one factor that the node is, if it must not be multiplied out."""
        if self._may_cancel(node):
            a, b = node.operands
            exact = not (self._rounded[a] or self._rounded[b])
            if exact or self._centres(a, b) or self._centres(b, a):
                return "sum", frozenset((self.expanded[o], self._has_sum(o)) for o in (a, b))
        elif node not in self._leaves and (root := _squared(node)):
            terms = (n for n in self._outermost(root) if is_sum(n) or self._may_cancel(n))
            if any(not self._signs[n] for n in terms):
                return "square", self.expanded[root]
        return None

    def _has_sum(self, node: Node) -> bool:
        return any(map(is_sum, self._outermost(node)))

    def _centres(self, values: Node, mean: Node) -> bool:
        """The mean of equal values is often exact, and the difference then 0."""
        mean = _moved(mean)
        if function_of(mean) in _SCALINGS and mean.operands[1] in self._constants:
            mean = _moved(mean.operands[0])
        return is_sum(mean) and [_moved(o) for o in mean.operands] == [_moved(values)]

    def _is_call(self, node: Node) -> bool:
        plain = node in self._leaves or node in self._constants or not node.operands
        return not plain and not _is_arithmetic(node)

    def _table(self, kept: frozenset[Hashable]) -> dict[Node, Products]:
        """The products of each node, with the sums and squares in `kept` left whole."""
        found: dict[Node, Products] = {}
        for node in self._inside:
            if node in self._constants:
                found[node] = _UNIT
            elif node in self._leaves or not node.operands:
                found[node] = _factor(_moved(node))
            elif self._is_call(node):
                arguments = ((self.expanded if kept else found)[o] for o in node.operands)
                name = getattr(node.operator, "function", type(node.operator))
                found[node] = _factor((name, frozenset(arguments)))
            elif kept and (whole := self._whole(node)) in kept:
                found[node] = _factor(whole)
            else:
                found[node] = _multiplied_out(node, [found[o] for o in node.operands])
        return found


def _covers(sizes: dict[Node, Products], old: Sequence[Node], new: Sequence[Node]) -> bool:
    return all(any(sizes[node] <= sizes[other] for other in old) for node in new)


def _factor(factor: Hashable) -> Products:
    return frozenset([frozenset([(factor, 1)])])


def _factors(products: Products) -> Iterator[Hashable]:
    return (factor for one in products for factor, _ in one)


def _times(left: Products, right: Products) -> Products:
    def merged(one: Product, other: Product) -> Product:
        powers = Counter(dict(one))
        powers.update(dict(other))
        return frozenset(item for item in powers.items() if item[1])

    if len(left) * len(right) > _MOST_PRODUCTS:
        return _factor(frozenset([left, right]))
    return frozenset(merged(*pair) for pair in product(left, right))


def _inverse(products: Products) -> Products:
    (one,) = products if len(products) == 1 else _factor(products)
    return frozenset([frozenset((factor, -power) for factor, power in one)])


def _is_arithmetic(node: Node) -> bool:
    own = ("add", "subtract", "negative", "square", "reciprocal", "where", HELD, *_SCALINGS)
    moves = isinstance(node.operator, View | Reshape | Pad | Concatenate) or widens(node)
    return moves or is_sum(node) or function_of(node) in own


def _multiplied_out(node: Node, operands: Sequence[Products]) -> Products:
    function = function_of(node)
    if function in ("multiply", "square") or isinstance(node.operator, Contract):
        return _times(operands[0], operands[-1])
    if function in ("divide", "ratio", "reciprocal"):
        return _times(operands[0] if operands[1:] else _UNIT, _inverse(operands[-1]))
    values = list(zip(node.operands, operands, strict=True))[function == "where" :]
    return frozenset().union(*(own for operand, own in values if exact_value(operand) != 0))


def _moved(node: Node) -> Node:
    """The tensor whose elements the node has."""
    while isinstance(node.operator, View | Reshape) or widens(node) or function_of(node) == HELD:
        node = node.operands[0]
    return node


def _squared(node: Node) -> Node | None:
    multiplies = function_of(node) in ("square", "multiply") or isinstance(node.operator, Contract)
    return node.operands[0] if multiplies and len(set(map(_moved, node.operands))) == 1 else None


def _scales_exactly(node: Node) -> bool:
    return is_power_of_two(node) or _moved(node).dtype is DType.BOOL
