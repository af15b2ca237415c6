"""NumPy's reductions and running sums."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence

from tilewright.program.builders import movement
from tilewright.program.builders.arithmetic import (
    as_float,
    cast,
    elementwise,
    linear_scan,
    mean,
    power,
    reduce,
)
from tilewright.program.builders.nn import softmax
from tilewright.program.builders.sorting import top_k
from tilewright.program.frontends.numpy.convert import (
    as_axes,
    as_axis,
    as_dtype,
    as_integer,
    as_integers,
    as_node,
    as_number,
    as_truth,
    converted,
    flat_or_along,
)
from tilewright.program.frontends.numpy.functions.registry import Table
from tilewright.program.frontends.numpy.functions.ufuncs import apply
from tilewright.program.frontends.numpy.functions.updating import scattered
from tilewright.program.frontends.numpy.values import Tensor, Value, expected, unsupported
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Scan
from tilewright.program.ir.sizes import Size

TABLE = Table("numpy.")
Axes = Sequence[int]


def _kept(result: Node, axes: Axes, keepdims: Value) -> Node:
    return movement.expand(result, axes) if as_truth(keepdims) else result


def _summand(node: Node, dtype: Value) -> Node:
    """NumPy sums integers in 64 bits."""
    if dtype is None and node.dtype in (DType.I8, DType.U8, DType.I32):
        return cast(node, DType.I64)
    return (
        cast(node, DType.INT) if node.dtype is DType.BOOL and not dtype else converted(node, dtype)
    )


@TABLE.define("sum")
def _sum(
    a: Value,
    axis: Value = None,
    dtype: Value = None,
    *,
    keepdims: Value = False,
    where: Value = True,
) -> Node:
    node = _summand(as_node(a), dtype)
    if where is not True:
        node = elementwise("where", movement.broadcast(as_node(where), node.shape), node, 0)
    axes = as_axes(axis, node)
    return _kept(reduce("add", node, axes), axes, keepdims)


@TABLE.define("mean")
def _mean(a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False) -> Node:
    node = converted(as_node(a), dtype)
    axes = as_axes(axis, node)
    return _kept(converted(mean(node, axes), dtype), axes, keepdims)


@TABLE.define("average")
def _average(
    a: Value, axis: Value = None, weights: Value = None, *, keepdims: Value = False
) -> Node:
    if weights is None:
        return _mean(a, axis, keepdims=keepdims)
    node, scale = as_node(a), as_node(weights)
    if scale.shape != node.shape:
        along = as_axis(axis, node)
        others = [n for n in range(len(node.shape)) if n != along]
        scale = movement.expand(movement.reshape(scale, (node.shape[along],)), others)
    total = _sum(elementwise("multiply", node, scale), axis, keepdims=keepdims)
    return elementwise("divide", total, _sum(scale, axis, keepdims=keepdims))


def _extreme(function: str, of_truths: bool = False) -> Callable[..., Node]:
    def build(
        a: Value, axis: Value = None, *, keepdims: Value = False, initial: Value = None
    ) -> Node:
        node = cast(as_node(a), DType.BOOL) if of_truths else as_node(a)
        axes = as_axes(axis, node)
        result = _kept(reduce(function, node, axes), axes, keepdims)
        return result if initial is None else elementwise(function, result, as_node(initial))

    return build


_max = TABLE.define("max amax")(_extreme("maximum"))
_min = TABLE.define("min amin")(_extreme("minimum"))
TABLE.define("any")(_extreme("maximum", of_truths=True))
TABLE.define("all")(_extreme("minimum", of_truths=True))


def _first_position(function: str) -> Callable[..., Node]:
    def build(a: Value, axis: Value = None, *, keepdims: Value = False) -> Node:
        node, along = flat_or_along(a, axis)
        best = elementwise("equal", node, movement.expand(reduce(function, node, [along]), [along]))
        hits = elementwise("logical_or", best, elementwise("isnan", node))
        positions = elementwise("where", hits, movement.iota(node.shape, along), node.shape[along])
        return _kept(reduce("minimum", positions, [along]), as_axes(axis, as_node(a)), keepdims)

    return build


TABLE.define("argmax")(_first_position("maximum"))
TABLE.define("argmin")(_first_position("minimum"))


@TABLE.define("ptp")
def _ptp(a: Value, axis: Value = None, *, keepdims: Value = False) -> Node:
    return elementwise("subtract", *(f(a, axis, keepdims=keepdims) for f in (_max, _min)))


@TABLE.define("count_nonzero")
def _count_nonzero(a: Value, axis: Value = None, *, keepdims: Value = False) -> Node:
    return _sum(cast(as_node(a), DType.BOOL), axis, keepdims=keepdims)


@TABLE.define("prod")
def _prod(a: Value, axis: Value = None, dtype: Value = None, *, keepdims: Value = False) -> Value:
    sizes = isinstance(a, list | tuple) and all(isinstance(item, int | Size) for item in a)
    if sizes and axis is None and dtype is None and not keepdims:
        return math.prod(as_integers(a))
    node = _summand(as_node(a), dtype)
    axes = as_axes(axis, node)
    for along in axes:
        node = _multiplied(node, along)
    return node if as_truth(keepdims) else movement.squeeze(node, axes)


def _multiplied(node: Node, axis: int) -> Node:
    """The product along an axis, by halving it: no reduction multiplies."""
    extent = operator.index(node.shape[axis])
    if extent == 1:
        return node
    low, high = (movement.select(node, axis, range(n, n + extent // 2)) for n in (0, extent // 2))
    result = _multiplied(elementwise("multiply", low, high), axis)
    last = movement.select(node, axis, range(extent - 1, extent))
    return elementwise("multiply", result, last) if extent % 2 else result


@TABLE.define("var")
def _var(
    a: Value, axis: Value = None, dtype: Value = None, *, ddof: Value = 0, keepdims: Value = False
) -> Node:
    if dtype is not None and not as_dtype(dtype).is_float:
        raise expected("a float dtype", dtype)
    node = as_float(converted(as_node(a), dtype))
    axes = as_axes(axis, node)
    freedom = math.prod(node.shape[n] for n in axes) - as_integer(ddof)
    if freedom < 1:
        raise expected("a `ddof` below the number of elements", ddof)
    centred = elementwise("subtract", node, movement.expand(mean(node, axes), axes))
    total = reduce("add", elementwise("square", centred), axes)
    return _kept(elementwise("divide", total, freedom), axes, keepdims)


@TABLE.define("std")
def _std(
    a: Value, axis: Value = None, dtype: Value = None, *, ddof: Value = 0, keepdims: Value = False
) -> Node:
    return elementwise("sqrt", _var(a, axis, dtype, ddof=ddof, keepdims=keepdims))


@TABLE.define("numpy.linalg.norm")
def _norm(x: Value, ord: Value = None, axis: Value = None, keepdims: Value = False) -> Node:
    axes = as_axes(axis, as_node(x))
    if ord is None or (ord == "fro" and len(axes) == 2):
        ord = 2
    elif len(axes) != 1:
        raise unsupported("this matrix norm", "Use the Frobenius norm, or name one axis.")
    return _vector_norm(x, axis=axis, keepdims=keepdims, ord=ord)


@TABLE.define("numpy.linalg.vector_norm")
def _vector_norm(x: Value, *, axis: Value = None, keepdims: Value = False, ord: Value = 2) -> Node:
    node, order = as_float(as_node(x)), as_number(ord)
    if order == 0:
        return as_float(_count_nonzero(node, axis, keepdims=keepdims))
    sizes = node if order == 2 else elementwise("abs", node)
    if math.isinf(order):
        return (_max if order > 0 else _min)(sizes, axis, keepdims=keepdims)
    total = _sum(power(sizes, as_node(order)), axis, keepdims=keepdims)
    return power(total, elementwise("reciprocal", as_node(order)))


@TABLE.define("scipy.special.logsumexp")
def _logsumexp(a: Value, axis: Value = None, *, keepdims: Value = False) -> Node:
    top = _max(a, axis, keepdims=True)
    top = elementwise("where", elementwise("isinf", top), 0, top)
    total = _sum(elementwise("exp", elementwise("subtract", as_node(a), top)), axis, keepdims=True)
    result = elementwise("add", elementwise("log", total), top)
    return result if as_truth(keepdims) else movement.squeeze(result, as_axes(axis, result))


@TABLE.define("scipy.special.softmax")
def _softmax(x: Value, axis: Value = None) -> Node:
    node = as_node(x)
    return softmax(node, as_axes(axis, node))


@TABLE.define("cumsum")
def _cumsum(a: Value, axis: Value = None, dtype: Value = None) -> Node:
    node, along = flat_or_along(a, axis)
    return Node(Scan("add", along), (_summand(node, dtype),))


@TABLE.define("tilewright.ops.linear_scan")
def _linear_scan(a: Value, b: Value, axis: Value = -1) -> Node:
    return linear_scan(as_node(a), as_node(b), as_integer(axis))


@TABLE.define("tilewright.ops.top_k")
def _top_k(x: Value, k: Value, axis: Value = -1, largest: Value = True) -> tuple[Node, Node]:
    return top_k(node := as_node(x), as_integer(k), as_axis(axis, node), as_truth(largest))


def _sorting(part: int) -> Callable[..., Node]:
    def build(a: Value, axis: Value = -1, kind: Value = None, *, stable: Value = None) -> Node:
        node, along = flat_or_along(a, axis)
        return top_k(node, node.shape[along], along, largest=False)[part]

    return build


TABLE.define("numpy.sort")(_sorting(0))
TABLE.define("numpy.argsort")(_sorting(1))


@TABLE.define("numpy.add.at")
def _add_at(a: Value, indices: Value, b: Value) -> None:
    if not isinstance(a, Tensor):
        raise expected("an array", a)
    if as_node(b).dtype.is_float and not a.node.dtype.is_float:
        raise expected(f"integers to add to {a.node.type}", b)
    a.write(scattered(a.node, indices, b, "add"))


def _define_ufunc_methods(name: str, reduction: Callable[..., Node]) -> None:
    @TABLE.define(f"numpy.{name}.reduce")
    def _reduce(array: Value, axis: Value = 0, *, keepdims: Value = False) -> Node:
        return reduction(array, axis, keepdims=keepdims)

    @TABLE.define(f"numpy.{name}.accumulate")
    def _accumulate(array: Value, axis: Value = 0) -> Node:
        node = _summand(as_node(array), None) if name == "add" else as_node(array)
        return Node(Scan(name, as_axis(axis, node)), (node,))


def _outer_of(name: str) -> Callable[[Value, Value], Value]:
    def build(a: Value, b: Value) -> Value:
        left, right = as_node(a), as_node(b)
        return apply(name, movement.reshape(left, left.shape + (1,) * len(right.shape)), right)

    return build


for _name, _reduction in {"add": _sum, "maximum": _max, "minimum": _min}.items():
    _define_ufunc_methods(_name, _reduction)
for _name in ("add", "subtract", "multiply", "divide", "maximum", "minimum", "equal"):
    TABLE.define(f"numpy.{_name}.outer")(_outer_of(_name))
