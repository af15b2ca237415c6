"""The values of host operations, by the reference evaluator of the `onnx` package."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from functools import lru_cache

import numpy as np
import onnx
from google.protobuf import json_format  # type: ignore[import-untyped]

from tilewright.program.dtypes import Array
from tilewright.program.errors import InputError
from tilewright.program.host import Host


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
    from onnx.reference import ReferenceEvaluator

    inputs, outputs = (
        [onnx.helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (node.input, node.output)
    )
    graph = onnx.helper.make_graph([node], "host", inputs, outputs)
    try:
        with np.errstate(all="ignore"):
            values = ReferenceEvaluator(graph, opsets={"": opset}).run(None, dict(feeds))
            return [np.asarray(value) for value in values]
    except Exception as error:  # the evaluator has no exception of its own for bad operands
        cause = f"{node.op_type} fails on its operands: {error.__cause__ or error}"[:300]
        raise InputError("host_failed", cause, "Check the values of the inputs.") from error


def evaluate(host: Host, operands: Sequence[Array]) -> Array:
    inputs = [f"x{n}" if dtype else "" for n, dtype in enumerate(host.slots)]
    outputs = [f"y{n}" if wanted else "" for n, wanted in enumerate(host.results)]
    node = onnx.helper.make_node(host.op_type, inputs, outputs)
    for fields in json.loads(host.attributes):
        # A saved plan comes from outside, and a tensor attribute could name a file.
        if fields.keys() - {
            "name",
            "type",
            "docString",
            "f",
            "i",
            "s",
            "floats",
            "ints",
            "strings",
        }:
            cause = f"{host.op_type} has an attribute that is neither numbers nor text"
            raise InputError("host_failed", cause, "Make the plan again.")
        json_format.ParseDict(fields, node.attribute.add())
    arrays = map(np.array, operands, filter(None, host.slots))
    values = run(node, host.opset, dict(zip(filter(None, inputs), arrays, strict=True)))
    return np.asarray(values[sum(host.results[: host.result])]).reshape(host.type.shape)
