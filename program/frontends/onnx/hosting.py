"""The last way to read a node: as a host operation, or evaluated now if its inputs are known."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np
import onnx
from onnx import numpy_helper

from tilewright.program.frontends.onnx import reference
from tilewright.program.frontends.onnx.call import Call
from tilewright.program.frontends.onnx.opaque import Host
from tilewright.program.frontends.onnx.schemas import is_optional, node_of, schema_of, type_of
from tilewright.program.frontends.onnx.values import (
    FREELY_FOLDED,
    Declined,
    Known,
    NumpyType,
    Tensor,
    Value,
    affordable,
    carrier,
    is_float,
    numpy_type,
)
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Shape, TensorType
from tilewright.program.ir.ranges import parse_size

Types = dict[str, tuple[NumpyType, Shape]]
RANDOM = {
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
}
# What a reader declines goes to the evaluator only for these, and from these opsets on. Elsewhere
# the evaluator ignores attributes, or gives an early opset the meaning of a later one.
_EVALUATED_FROM = {
    "Attention": 23,
    "BatchNormalization": 14,
    "CumSum": 11,
    "DequantizeLinear": 10,
    "Mod": 10,
    "Pad": 11,
    "ReduceProd": 1,
    "Resize": 11,
    "ScatterND": 11,
}
# These have no shape until they are evaluated, which known operands allow.
_SELECTIONS = {"Compress", "NonZero", "Unique"}
_PLAIN_ATTRIBUTES = {
    getattr(onnx.AttributeProto, kind)
    for kind in ("FLOAT", "INT", "STRING", "FLOATS", "INTS", "STRINGS")
}
_PACKED_GROWTH = 8  # unpacking weights makes more elements than it is given


def _inferred(call: Call) -> Types | None:
    """The types of the outputs, if they all follow from sizes and known values."""
    schema, node = schema_of(call.op_type, call.opset), node_of(call)
    assert schema is not None
    given = {name: v for name, v in zip(node.input, call.inputs, strict=True) if name}
    data = {
        name: numpy_helper.from_array(value.array)
        for name, value in given.items()
        if isinstance(value, Known) and value.array.size <= FREELY_FOLDED and not value.has_sizes
    }
    types = {name: type_of(value) for name, value in given.items()} | {"": onnx.TypeProto()}
    opsets = [onnx.helper.make_opsetid("", call.opset)]
    try:
        found = onnx.shape_inference.infer_node_outputs(schema, node, types, data, None, opsets)
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError) as error:
        raise ValueError(str(error)) from None
    tensors = {name: found.get(name, onnx.TypeProto()).tensor_type for name in node.output if name}
    try:  # a run-time size goes through the inference by name
        shapes = {
            name: tuple(
                a.dim_value if a.HasField("dim_value") else parse_size(a.dim_param, {})
                for a in t.shape.dim
            )
            for name, t in tensors.items()
        }
    except ValueError:
        return None
    if not all(t.HasField("shape") for t in tensors.values()):
        return None
    return {name: (numpy_type(t.elem_type), shapes[name]) for name, t in tensors.items()}


def _evaluated(call: Call, operands: list[Known]) -> list[Value | None]:
    node = node_of(call)
    feeds = dict(zip(filter(None, node.input), (np.array(o.array) for o in operands), strict=True))
    arrays = iter(reference.run(node, call.opset, feeds))
    learned = any(operand.learned or operand.array.size > 1 for operand in operands)
    results = [np.asarray(next(arrays)) if wanted else None for wanted in call.results]
    return [None if a is None else Known(a, learned and is_float(a.dtype)) for a in results]


def _is_cheap(call: Call, types: Types | None, known: list[Known]) -> bool:
    if types is None and call.op_type not in _SELECTIONS:
        return False
    sizes = [math.prod(shape) // _PACKED_GROWTH for _, shape in (types or {}).values()]
    return affordable(max(sizes + [each.array.size for each in known], default=0), known)


def _require_evaluable(call: Call, reason: str | None) -> None:
    plain = all(attribute.type in _PLAIN_ATTRIBUTES for attribute in call.attributes.values())
    trusted = reason is None or call.opset >= _EVALUATED_FROM.get(call.op_type, math.inf)
    if not (plain and trusted and reference.evaluates(call.op_type, call.opset)):
        raise Declined(reason or "the `onnx` package has no evaluator for it")
    if any(call.has(n) and call.dtype(n).kind in "OSU" for n in range(len(call.inputs))):
        raise Declined("dtype string is not supported")


def _host_nodes(call: Call, types: Types, reason: str) -> list[Value | None]:
    given = [call.value(n) if call.has(n) else None for n in range(len(call.inputs))]
    # An empty optional input, such as the region of a `Resize`, is one that is left out.
    given = [
        None if v and n and 0 in v.shape and is_optional(call, n) else v
        for n, v in enumerate(given)
    ]
    nodes = tuple(
        call.weights.input(v.array)
        if isinstance(v, Known) and not v.has_sizes
        else call.weights.stored(v)
        for v in given
        if v
    )
    slots = tuple(value.dtype.name if value else "" for value in given)
    attributes = reference.written_attributes(list(call.attributes.values()))

    def output(n: int) -> Value:
        dtype, shape = types[f"y{n}"]
        if 0 in shape:
            return Known(np.empty(shape, dtype))
        kind = TensorType(carrier(dtype), shape)
        host = Host(call.op_type, call.opset, attributes, slots, call.results, n, kind, reason)
        return Tensor(Node(host, nodes), dtype)

    return [output(n) if wanted else None for n, wanted in enumerate(call.results)]


def _upgraded(call: Call) -> Call:
    """The evaluator has only the later forms of these operators."""
    if call.op_type == "Scatter":
        return replace(call, op_type="ScatterElements", opset=11)
    if call.op_type == "DequantizeLinear":
        return replace(call, opset=max(call.opset, 19))
    if call.op_type == "RoiAlign" and call.opset < 16:
        mode = onnx.helper.make_attribute("coordinate_transformation_mode", "output_half_pixel")
        return replace(call, opset=16, attributes={**call.attributes, mode.name: mode})
    return call


def hosted(call: Call, reason: str | None) -> list[Value | None]:
    """`reason` is why the operator's reader declined, if it has one."""
    call = _upgraded(call)
    _require_evaluable(call, reason)
    operands = [call.value(n) for n in range(len(call.inputs)) if call.has(n)]
    known, types = (
        [o for o in operands if isinstance(o, Known) and not o.has_sizes],
        _inferred(call),
    )
    if len(known) == len(operands) and _is_cheap(call, types, known):
        return _evaluated(call, known)
    if types is None:
        raise Declined(reason or "the shape of its result depends on the data")
    return _host_nodes(call, types, reason or "no primitive expresses it")
