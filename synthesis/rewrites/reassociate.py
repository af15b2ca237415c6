"""Sees a tree of products and sums as one product of many factors, and finds the cheapest order
in which to multiply them. That regroups chains, and moves sums and scales through contractions."""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Sequence
from functools import cache, lru_cache, reduce
from operator import or_
from typing import NamedTuple, TypeAlias

from tilewright.program.builders.movement import constant
from tilewright.program.ir.graph import Node
from tilewright.program.ir.index import Index
from tilewright.program.ir.operators import Cast, Contract, Iota, Map, Reduce
from tilewright.program.ir.terms import NOUGHT
from tilewright.synthesis.legalize.constants import scalar_term
from tilewright.synthesis.rewrites.labelled import (
    Expression,
    Label,
    LabelledOp,
    Leaf,
    extent,
    free,
    mapped,
    moved,
    opened,
)

_MOST_FACTORS = 7
# Of an elementwise operation's cost. It only shapes proposals: `work_ns` judges them.
_MULTIPLY_ADD = 0.01


class Product(NamedTuple):
    """The factors' product, summed over `bound`. A divisor is a factor too: its reciprocal."""

    factors: tuple[Expression, ...]
    bound: tuple[Label, ...] = ()

    def moved(self, values: dict[Label, Index]) -> Product:
        """With an index in place of each of these bound labels."""
        bound = tuple(label for label in self.bound if label not in values)
        return Product(tuple(moved(factor, values) for factor in self.factors), bound)

    def replaced(self, at: int, *factors: Expression) -> Product:
        return self._replace(factors=(*self.factors[:at], *factors, *self.factors[at + 1 :]))


def flattened(product: Product, numbers: Iterator[int], kept: Collection[Node] = ()) -> Product:
    """With each factor that is a product or a sum along axes opened up, except those in `kept`."""
    while True:
        places = [
            at
            for at, factor in enumerate(product.factors)
            if isinstance(factor, Leaf) and factor.node not in kept and not scalar_term(factor.node)
        ]
        wider = (_opened_at(product, at, numbers) for at in places)
        found = next((p for p in wider if p and _is_workable(p)), None)
        if found is None:
            return product
        product = found


def _is_workable(product: Product) -> bool:
    """A sum over a label that no factor has is a count, which would tie the graph to one size."""
    unused = set(product.bound).difference(*map(free, product.factors))
    return len(product.factors) <= _MOST_FACTORS and not unused


def _opened_at(product: Product, at: int, numbers: Iterator[int]) -> Product | None:
    leaf = product.factors[at]
    match op := opened(leaf, numbers):
        case LabelledOp(kind, "add", bound, operands) if kind is not Map:
            return product.replaced(at, *operands)._replace(bound=product.bound + bound)
        case LabelledOp(_, "multiply", _, operands):
            return product.replaced(at, *operands)
        case LabelledOp(_, "square", _, (Leaf(node) as root,)) if node.multiply_adds:
            return product.replaced(at, root, root)
        case LabelledOp(_, "divide", _, (left, right)) if len(free(right)) < len(free(op)):
            return product.replaced(at, left, mapped("reciprocal", right))
        case LabelledOp(_, "where", _, (test, value, Leaf(zero))) if scalar_term(zero) is NOUGHT:
            return _at_one_point(product.replaced(at, value), test, numbers)
    return _at_one_point(product.replaced(at), leaf, numbers)


def _at_one_point(product: Product, test: Expression, numbers: Iterator[int]) -> Product | None:
    """The product where the test holds, if that is at one value of a bound label, as in `eye`."""
    while isinstance(test, Leaf) and isinstance(test.node.operator, Cast):
        test = Leaf(test.node.operands[0], test.at)
    op = opened(test, numbers)
    if op is None or op.function != "equal":
        return None
    sides = [
        o.at[0] for o in op.operands if isinstance(o, Leaf) and isinstance(o.node.operator, Iota)
    ]
    for one, other in itertools.permutations(sides, 2):
        if (label := one.variable) and label in product.bound and label not in other.free:
            low, high = other.bounds({name: extent(name) for name in other.free})
            if 0 <= low <= high < extent(label):
                return product.moved({label: other})
    return None


_Order: TypeAlias = "int | tuple[_Order, _Order]"  # a tree of the factors' positions


def cheapest(product: Product) -> Expression:
    factors = product.factors or (Leaf(constant(1), ()),)
    labels = list(dict.fromkeys(label for factor in factors for label in free(factor)))
    masks = tuple(sum(1 << labels.index(label) for label in free(factor)) for factor in factors)
    outer = sum(1 << at for at, label in enumerate(labels) if label not in product.bound)
    order = _best_order(masks, tuple(map(extent, labels)), outer)
    return _multiplied(order, factors, set(labels) - set(product.bound))


def _positions(order: _Order) -> list[int]:
    return [order] if isinstance(order, int) else _positions(order[0]) + _positions(order[1])


def _multiplied(order: _Order, factors: Sequence[Expression], wanted: set[Label]) -> Expression:
    if isinstance(order, int):
        return _summed(factors[order], wanted)
    left, right = (
        _multiplied(own, factors, wanted.union(*(free(factors[at]) for at in _positions(other))))
        for own, other in itertools.permutations(order)
    )
    bound = tuple(label for label in free(left) if label not in wanted)
    if bound and set(free(left)) != set(free(right)):
        return LabelledOp(Contract, "add", bound, (left, right))
    for one, other in ((left, right), (right, left)):
        if isinstance(other, LabelledOp) and other.function == "reciprocal":
            return _summed(mapped("divide", one, *other.operands), wanted)
    return _summed(mapped("multiply", left, right), wanted)


def _summed(expression: Expression, wanted: Collection[Label]) -> Expression:
    bound = tuple(label for label in free(expression) if label not in wanted)
    return LabelledOp(Reduce, "add", bound, (expression,)) if bound else expression


@lru_cache(maxsize=1024)
def _best_order(masks: tuple[int, ...], extents: tuple[int, ...], outer: int) -> _Order:
    """By dynamic programming. Sets of factors and of labels are bit masks."""

    @cache
    def size(labels: int) -> int:
        return math.prod(n for at, n in enumerate(extents) if labels >> at & 1)

    subsets = range(1 << len(masks))
    used = [reduce(or_, (m for at, m in enumerate(masks) if s >> at & 1), 0) for s in subsets]
    kept = [used[s] & (outer | used[subsets[-1] ^ s]) for s in subsets]
    best: dict[int, tuple[float, _Order]] = {
        1 << at: (size(mask) * (kept[1 << at] != mask), at) for at, mask in enumerate(masks)
    }

    def joined(left: int, right: int) -> tuple[float, _Order]:
        labels = kept[left] | kept[right]
        sums = labels != kept[left | right]
        rate = _MULTIPLY_ADD if sums and kept[left] != kept[right] else 1 + sums
        cost = best[left][0] + best[right][0] + rate * size(labels)
        return cost, (best[left][1], best[right][1])

    for subset in subsets[1:]:
        if subset not in best:
            splits = (joined(part, subset ^ part) for part in _parts_with_first(subset))
            best[subset] = min(splits, key=lambda option: option[0])
    return best[subsets[-1]][1]


def _parts_with_first(subset: int) -> Iterator[int]:
    first = subset & -subset
    part = rest = subset ^ first
    while part:
        part = (part - 1) & rest
        yield part | first
