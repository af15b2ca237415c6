"""Products, convolutions, reductions and their windows."""

from __future__ import annotations

from jaxlib.mlir.dialects import stablehlo

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import cast, elementwise, reduce
from tilewright.program.builders.contractions import Factor, contract
from tilewright.program.builders.convolution import conv, sliding
from tilewright.program.builders.movement import flip, iota, permute, reshape
from tilewright.program.builders.sorting import top_k
from tilewright.program.frontends.stablehlo.call import Call, Declined, rule
from tilewright.program.frontends.stablehlo.shaping import spaced
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.graph import Graph, Node, input_node, walk
from tilewright.program.ir.operators import Input, Map, Scan

_FOLDS = {name: name for name in ("add", "maximum", "minimum")}
_FOLDS |= {"logical_or": "maximum", "logical_and": "minimum"}


@rule("dot_general")
def _dot(call: Call) -> Node:
    form = stablehlo.DotDimensionNumbers(call.attribute("dot_dimension_numbers"))
    a, b = (x if x.dtype.holds(call.out.dtype) else cast(x, call.out.dtype) for x in call.operands)
    theirs = *form.rhs_batching_dimensions, *form.rhs_contracting_dimensions
    ours = *form.lhs_batching_dimensions, *form.lhs_contracting_dimensions
    left, paired = tuple(range(len(a.shape))), dict(zip(theirs, ours, strict=True))
    right = tuple(paired.get(axis, len(left) + axis) for axis in range(len(b.shape)))
    result = *form.lhs_batching_dimensions, *(n for n in (*left, *right) if n not in ours)
    return contract(Factor(a, left), Factor(b, right), result)


@rule("convolution")
def _convolution(call: Call) -> Node:
    form = stablehlo.ConvDimensionNumbers(call.attribute("dimension_numbers"))
    if call.integer("batch_group_count") != 1:
        raise Declined("groups of samples are not supported")
    x, weight = (cast(operand, call.out.dtype) for operand in call.operands)
    image = form.input_batch_dimension, form.input_feature_dimension
    x, rank = permute(x, [*image, *form.input_spatial_dimensions]), len(x.shape) - 2
    channels = form.kernel_output_feature_dimension, form.kernel_input_feature_dimension
    weight = permute(weight, [*channels, *form.kernel_spatial_dimensions])
    for axis, reverses in enumerate(call.integers("window_reversal"), start=2):
        weight = flip(weight, axis) if reverses else weight
    names = "window_strides", "lhs_dilation", "rhs_dilation"
    strides, spread, dilation = (call.integers(name, [1] * rank) for name in names)
    ends = call.padding(rank)
    if any(n > 1 for n in spread) or any(min(pair) < 0 for pair in ends):
        x = spaced(x, [(0, 0), (0, 0), *ends], [0, 0, *(n - 1 for n in spread)], 0)
        ends = [(0, 0)] * rank
    result = conv(x, weight, None, strides, ends, dilation, call.integer("feature_group_count"))
    order = [form.output_batch_dimension, form.output_feature_dimension]
    order += form.output_spatial_dimensions
    return permute(result, [*map(order.index, range(len(order)))])


def _combined(call: Call) -> tuple[list[Node], list[Node]]:
    """Stand-ins for the arguments of its region, and what that makes of them."""
    dtypes = [x.dtype for x in call.operands[: len(call.operands) // 2]] * 2
    given = [input_node(position, dtype, ()) for position, dtype in enumerate(dtypes)]
    return given, call.run(call.operation.regions[0], given)


def _function(call: Call) -> str:
    given, (result, *others) = _combined(call)
    for name, function in () if others else _FOLDS.items():
        if result.operator == Map(name) and {*result.operands} == {*given}:
            return function
    raise Declined("it is no sum, maximum or minimum")


def _starting(function: str, result: Node, start: Node) -> Node:
    """Combined with the initial value, unless that changes nothing."""
    if not any(isinstance(node.operator, Input) for node in walk([start])):
        value, dtype = float(interpret(Graph((), (start,)), [])[0]), result.dtype
        ends = (-float("inf"), float("inf")) if dtype.is_float else dtype.integers
        if value == {"add": 0, "maximum": ends[0], "minimum": ends[-1]}[function]:
            return result
    return elementwise(function, result, start)


@rule("reduce")
def _reduce(call: Call) -> Node | list[Node]:
    axes = sorted(call.integers("dimensions"))
    if len(call.operands) == 4 and len(axes) == 1:
        return _extreme(call, axes[0])
    function, (x, start, *_) = _function(call), call.operands
    return _starting(function, reduce(function, x, axes), start)


def _extreme(call: Call, axis: int) -> list[Node]:
    """An extreme and its first place, if the region is the one that JAX has for those."""
    (x, places, start, _), ((a, i, b, j), results) = call.operands, _combined(call)
    for function, test in (("maximum", "greater"), ("minimum", "less")):
        wins = elementwise(test, a, b)
        either = elementwise("logical_or", wins, elementwise("not_equal", a, a))
        first = elementwise("logical_and", elementwise("equal", a, b), f.less(i, j))
        expected = [f.where(either, a, b), f.where(elementwise("logical_or", either, first), i, j)]
        extreme = reduce(function, x, [axis])
        counts = places is cast(iota(x.shape, axis), places.dtype)
        if results == expected and counts and _starting(function, extreme, start) is extreme:
            return [extreme, reshape(nn.place_of_extreme(function, x, axis), extreme.shape)]
    raise Declined("of reductions of several tensors, only argmax and argmin are supported")


@rule("reduce_window")
def _reduce_window(call: Call) -> Node:
    function, (x, start, *_) = _function(call), call.operands
    ones, ends = [1] * len(x.shape), call.padding(len(x.shape))
    names = "window_dimensions", "window_strides", "window_dilations", "base_dilations"
    taps, strides, dilations, spread = (call.integers(name, ones) for name in names)
    if _starting(function, x, start) is not x:
        raise Declined("its initial value would change its results")
    long = [axis for axis, count in enumerate(taps) if count > 1 or any(ends[axis])]
    if len(long) == 1 and strides == dilations == spread == ones:
        extent = x.shape[axis := long[0]]
        if taps[axis] == extent and ends[axis] == (extent - 1, 0):
            return Node(Scan(function, axis), (x,))
        if taps[axis] == extent and ends[axis] == (0, extent - 1):
            return flip(Node(Scan(function, axis), (flip(x, axis),)), axis)
    x = spaced(x, ends, [n - 1 for n in spread], start)
    slides = map(sliding.fitted, x.shape, taps, strides, dilations, [(0, 0)] * len(ones))
    return sliding.pooled(function, x, [*slides], first=0)


@rule("chlo.top_k")
def _top_k(call: Call) -> list[Node]:
    (x,) = call.operands
    return [*top_k(x, call.integer("k"), len(x.shape) - 1)]
