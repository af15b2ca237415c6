"""The standard's attention operator."""

from __future__ import annotations

import math

from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import elementwise
from tilewright.program.builders.movement import padded
from tilewright.program.builders.nn import attend, merge_heads, split_heads
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.values import Declined, Tensor
from tilewright.program.ir.graph import Node


def with_past(call: Call, position: int, present: Node) -> Node:
    if not call.has(position):
        return present
    parts = [call.value(position), Tensor(present, call.dtype(position))]
    return call.weights.node(call.joined(parts, 2))


@reads("Attention")
def _attention(call: Call) -> list[Node]:
    """The rarer options are left to the operator's own definition in other operators."""
    call.consulted |= {"softmax_precision", "qk_matmul_output_mode"}
    if call.has(6) or call.wants(3):
        raise Declined("it has key lengths or gives its scores")
    query, key, value = map(call.tensor, range(3))
    heads, groups = call.attribute("q_num_heads", 0), call.attribute("kv_num_heads", 0)
    if flat := len(query.shape) == 3:
        query, key, value = map(split_heads, (query, key, value), (heads, groups, groups))
    new = key.shape[2]
    key, value = with_past(call, 4, key), with_past(call, 5, value)
    masks, keys = [], key.shape[2]
    if call.has(3):
        mask = call.tensor(3)
        widths = [(0, 0)] * (len(mask.shape) - 1) + [(0, keys - mask.shape[-1])]
        if call.dtype(3).kind == "b":
            masks.append(padded(mask, widths, elementwise("less", 0, 0)))
        else:
            masks.append(padded(mask, widths, f.LOWEST))
    if call.attribute("is_causal", 0):
        masks.append(f.band((query.shape[2], keys), keys - new))
    scale = call.number("scale", math.nan) if "scale" in call.attributes else None
    softcap = call.number("softcap", 0) if call.attribute("softcap", 0) > 0 else None
    result = attend(query, key, value, scale, masks, softcap, may_be_empty=call.has(3))
    return [merge_heads(result) if flat else result, key, value]
