"""The values of host operations, by the reference evaluator of the `onnx` package."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache, partial

import numpy as np
import onnx
from google.protobuf import json_format  # type: ignore[import-untyped]

from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx import quantizing
from tilewright.program.frontends.onnx.values import is_float
from tilewright.program.ir.dtypes import Array

# The fields of an attribute that are read. A saved plan comes from outside, and a tensor attribute
# could name a file.
_PLAIN = {"name", "type", "docString", "f", "i", "s", "floats", "ints", "strings"}


def written_attributes(attributes: Sequence[onnx.AttributeProto]) -> str:
    ordered = sorted(attributes, key=lambda attribute: attribute.name)
    return json.dumps([json_format.MessageToDict(a) for a in ordered], sort_keys=True)


@lru_cache(maxsize=1024)
def evaluates(op_type: str, opset: int) -> bool:
    from onnx.reference.ops import load_op  # slow to load, and most models never need it

    try:
        return onnx.defs.has(op_type, opset) and bool(load_op("", op_type, opset))
    except (NotImplementedError, RuntimeError, ValueError, TypeError):
        return False


def run(node: onnx.NodeProto, opset: int, feeds: Mapping[str, Array]) -> list[Array]:
    """The outputs that the node names."""
    try:
        with np.errstate(all="ignore"):
            return _quantized(node, opset, feeds) or _by_evaluator(node, opset, feeds)
    except Exception as error:  # the evaluator has no exception of its own for bad operands
        cause = f"{node.op_type} fails on its operands: {error.__cause__ or error}"[:300]
        raise InputError("host_failed", cause, "Check the values of the inputs.") from error


def _by_evaluator(node: onnx.NodeProto, opset: int, feeds: Mapping[str, Array]) -> list[Array]:
    from onnx.reference import ReferenceEvaluator

    inputs, outputs = (
        [onnx.helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (node.input, node.output)
    )
    graph = onnx.helper.make_graph([node], "host", inputs, outputs)
    values = ReferenceEvaluator(graph, opsets={"": opset}).run(None, dict(feeds))
    return [np.asarray(value) for value in values]


def _quantized(node: onnx.NodeProto, opset: int, feeds: Mapping[str, Array]) -> list[Array] | None:
    """The outputs, if the node is one of those that the evaluator quantizes wrongly."""
    operands = [feeds[name] for name in node.input if name]
    if node.op_type == "QLinearConv":
        return [quantizing.quantized_convolution(operands, partial(_convolved, node, opset))]
    if node.op_type == "QuantizeLinear":
        attributes = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
        if not is_float(quantizing.quantized_type(operands, attributes)):
            return [quantizing.quantize_linear(operands, attributes)]
    return None


def _convolved(like: onnx.NodeProto, opset: int, operands: Sequence[Array]) -> Array:
    feeds = {f"x{n}": operand for n, operand in enumerate(operands)}
    node = onnx.helper.make_node("Conv", list(feeds), ["y"])
    node.attribute.extend(like.attribute)
    return _by_evaluator(node, opset, feeds)[0]


def evaluate(
    op_type: str,
    opset: int,
    attributes: str,
    slots: Sequence[str],
    results: Sequence[bool],
    operands: Sequence[Array],
) -> list[Array]:
    """The outputs that are asked for. The arguments are those of a `Host`."""
    inputs = [f"x{n}" if dtype else "" for n, dtype in enumerate(slots)]
    outputs = [f"y{n}" if wanted else "" for n, wanted in enumerate(results)]
    node = onnx.helper.make_node(op_type, inputs, outputs)
    for fields in json.loads(attributes):
        if fields.keys() - _PLAIN:
            cause = f"{op_type} has an attribute that is neither numbers nor text"
            raise InputError("host_failed", cause, "Make the plan again.")
        json_format.ParseDict(fields, node.attribute.add())
    arrays = map(np.array, operands, filter(None, slots))
    return run(node, opset, dict(zip(filter(None, inputs), arrays, strict=True)))
