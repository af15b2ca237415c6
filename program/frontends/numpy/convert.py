"""A value as the tensor, integer, shape or dtype that an operation needs."""

from __future__ import annotations

from collections.abc import Iterator

from tilewright.program.builders import movement
from tilewright.program.builders.arithmetic import cast, filled
from tilewright.program.builders.movement import constant
from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy.values import (
    Builtin,
    Imported,
    Real,
    Tensor,
    Value,
    expected,
    unsupported,
)
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import Array, DType, promote
from tilewright.program.ir.graph import Graph, Node, walk
from tilewright.program.ir.operators import Input, Shape
from tilewright.program.ir.sizes import Size, highest, lowest, needs_number
from tilewright.program.spelling import parse_dtype

LONGEST_LIST = 4096
_MOST_EVALUATED = 2**18
_MOST_AXES = 64
_CODES = dict.fromkeys(("float", "float64", "double", "f8", "f64"), DType.F64)
_CODES |= {"int": DType.I64, "f4": DType.F32, "f2": DType.F16, "i4": DType.I32}
_CODES |= {"i1": DType.I8, "u1": DType.U8, "i8": DType.I64}  # NumPy's codes count bytes


def as_node(value: Value) -> Node:
    match value:
        case Tensor():
            return value.node
        case Node():
            return value
        case Real():
            return value.node
        case bool():
            return filled(value, DType.BOOL)
        case int() | Size():
            return constant(value)
        case list() | tuple() | range():
            return _literal(value, iter(range(LONGEST_LIST)))
    raise expected("a tensor or a number", value)


def _literal(value: Value, allowance: Iterator[int]) -> Node:
    if next(allowance, None) is None:
        remedy = "Pass the table as an argument, or compute it from `np.arange`."
        raise unsupported(f"an array literal of over {LONGEST_LIST} items", remedy)
    if not isinstance(value, list | tuple | range):
        return as_node(value)
    if not value:
        raise InputError("bad_size", "the array has no elements", "Give it at least one.")
    return movement.stack([_literal(item, allowance) for item in value], 0)


def as_nodes(value: Value) -> list[Node]:
    """The operands of a function such as `concatenate`."""
    if isinstance(value, Tensor) and 0 < sum(value.node.shape[:1]) <= LONGEST_LIST:
        return [row(value.node, at) for at in range(value.node.shape[0])]
    if not isinstance(value, list | tuple) or not 0 < len(value) <= LONGEST_LIST:
        raise expected(f"a list of 1 to {LONGEST_LIST} tensors", value)
    allowance = iter(range(LONGEST_LIST))
    return [_literal(item, allowance) for item in value]


def row(node: Node, position: int) -> Node:
    return movement.squeeze(movement.select(node, 0, range(position, position + 1)), [0])


def known_values(node: Node) -> Array | None:
    """The elements of a small tensor that depends on no input."""
    nodes = walk([node])
    if any(isinstance(n.operator, Input) or n.dims for n in nodes):
        return None
    if sum(n.type.size + n.multiply_adds for n in nodes) > _MOST_EVALUATED:
        return None
    return interpret(Graph((), (node,)), [])[0]


def as_number(value: Value) -> int | Real:
    """A number that is known while the program is read."""
    if isinstance(value, int | Size | Real):
        return value
    if not isinstance(value, Tensor):
        raise expected("a number", value)
    node = value.node
    if node.type.size != 1 or (values := known_values(node)) is None:
        graph = Graph((), (node,))
        if graph.dims and not any(isinstance(n.operator, Input) for n in graph.nodes):
            raise needs_number(Size.of(graph.dims[0]), "a Python number is needed here")
        cause = f"a constant is needed here, and this is a tensor {node.type}"
        remedy = "Sizes, loops and branches cannot depend on data. Select with `np.where`."
        raise InputError("data_dependent", cause, remedy)
    if node.dtype.is_float:
        return Real(values.item(), movement.reshape(node, ()))
    return bool(values.item()) if node.dtype is DType.BOOL else int(values.item())


def as_integer(value: Value) -> int:
    number = as_number(value) if isinstance(value, Tensor) else value
    if type(number) is Size:
        return number
    if not isinstance(number, int):
        raise expected("an integer", number)
    return int(number)


def as_integers(value: Value, most: int = _MOST_AXES) -> tuple[int, ...]:
    """One integer or several."""
    is_vector = isinstance(value, Tensor) and len(value.node.shape) == 1
    if (
        is_vector
        and not value.node.dtype.is_float
        and (known := known_values(value.node)) is not None
    ):
        value = known.astype(int).tolist()
    if not isinstance(value, list | tuple | range):
        return (as_integer(value),)
    if value[most:] or sum(isinstance(item, Tensor) for item in value) > _MOST_AXES:
        raise expected(f"at most {most} integers", value)
    return tuple(as_integer(item) for item in value)


def as_shape(value: Value) -> Shape:
    shape = as_integers(value)
    if any(highest(extent) < 1 for extent in shape):
        cause = f"the shape {list(shape)} has no elements"
        raise InputError("bad_size", cause, "Make every size 1 or more.")
    return shape


def as_axis(value: Value, node: Node) -> int:
    return movement.axis_of(as_integer(value), len(node.shape))


def as_axes(value: Value, node: Node) -> tuple[int, ...]:
    """`None` is every axis."""
    rank = len(node.shape)
    return tuple(range(rank)) if value is None else movement.axes_of(as_integers(value), rank)


def flat_or_along(value: Value, axis: Value) -> tuple[Node, int]:
    """The tensor and the axis of a function for which `axis=None` means to flatten first."""
    node = as_node(value)
    if axis is None:
        return movement.reshape(node, (node.type.size,)), 0
    return node, as_axis(axis, node)


def as_truth(value: Value) -> bool:
    if isinstance(value, Imported):
        raise expected("a constant", value)
    if type(value) is Size and lowest(value) <= 0 <= highest(value):
        raise needs_number(value, f"this asks whether {value} is 0")
    return bool(as_number(value) if isinstance(value, Tensor) else value)


def as_dtype(value: Value) -> DType:
    if isinstance(value, DType):
        return value
    if isinstance(value, Builtin | Imported):
        value = value.name
    if not isinstance(value, str):
        raise expected("a dtype", value)
    return _CODES.get(value) or parse_dtype(value)


def converted(node: Node, dtype: Value) -> Node:
    """The tensor in the dtype that a `dtype=` argument names, if it names one."""
    if dtype is None:
        return node
    wanted = as_dtype(dtype)
    if wanted is DType.REAL and node.dtype.is_float and node.dtype.is_stored:
        wanted = promote(node.dtype, DType.F32)
    return cast(node, DType.I64 if wanted is DType.INT else wanted)


def fill_for(node: Node, value: Value) -> Node:
    """A value to put among the node's elements, which must not change their dtype."""
    fill = as_node(value)
    return fill if promote(node.dtype, fill.dtype) is node.dtype else cast(fill, node.dtype)
