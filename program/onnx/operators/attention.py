"""Attention and rotary embeddings. Heads that share keys get an axis, and no copies of them."""

from __future__ import annotations

import math

from tilewright.program.arithmetic import elementwise
from tilewright.program.arrange import broadcast, iota, padded, permute, reshape
from tilewright.program.dtypes import DType
from tilewright.program.graph import Node
from tilewright.program.onnx import formulas as f
from tilewright.program.onnx.call import Call, reads
from tilewright.program.onnx.values import Declined, Tensor
from tilewright.program.products import einsum


def split_heads(x: Node, heads: int) -> Node:
    """[batch, tokens, heads * size] as [batch, heads, tokens, size]."""
    batch, tokens, width = x.shape
    return permute(reshape(x, (batch, tokens, heads, width // heads)), (0, 2, 1, 3))


def merge_heads(x: Node) -> Node:
    batch, heads, tokens, size = x.shape
    return reshape(permute(x, (0, 2, 1, 3)), (batch, tokens, heads * size))


def _by_group(x: Node, groups: int) -> Node:
    """A tensor whose second axis is heads, or has length 1, with that axis split in two."""
    batch, heads, *rest = x.shape
    return reshape(x, (batch, *((groups, heads // groups) if heads > 1 else (1, 1)), *rest))


def attend(
    query: Node,
    key: Node,
    value: Node,
    scale: Node | None,
    masks: list[Node],
    softcap: Node | None = None,
    may_be_empty: bool = False,
) -> Node:
    """Each operand is [batch, heads, tokens, size]. A mask is a truth, or is added to the scores.

    With `may_be_empty`, a query that is left no key gives zeros."""
    batch, heads, tokens, size = query.shape
    groups = key.shape[1]
    shared = groups != heads
    rows = "bgrq" if shared else "bgq"
    scores = einsum(f"{rows}d,bgkd->{rows}k", [_by_group(query, groups) if shared else query, key])
    scores = f.multiply(scores, scale or f.divide(1, f.sqrt(size)))
    if softcap:
        scores = f.multiply(f.tanh(f.divide(scores, softcap)), softcap)
    for mask in masks:
        mask = broadcast(mask, (1,) * (4 - len(mask.shape)) + mask.shape)
        mask = _by_group(mask, groups) if shared else mask
        scores = f.add(scores, f.where(mask, 0, f.LOWEST) if mask.dtype is DType.BOOL else mask)
    shares = f.softmax(scores, [len(rows)])
    if may_be_empty:
        empty = elementwise("equal", f.kept("maximum", scores, [len(rows)]), f.LOWEST)
        shares = f.where(empty, 0, shares)
    result = einsum(f"{rows}k,bgkd->{rows}d", [shares, value])
    return reshape(result, (batch, heads, tokens, value.shape[3]))


def causal(queries: int, keys: int, offset: int) -> Node:
    shape = queries, keys
    return elementwise("less_equal", iota(shape, 1), f.add(iota(shape, 0), offset))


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
        masks.append(causal(query.shape[2], keys, keys - new))
    scale = call.number("scale", math.nan) if "scale" in call.attributes else None
    softcap = call.number("softcap", 0) if call.attribute("softcap", 0) > 0 else None
    result = attend(query, key, value, scale, masks, softcap, may_be_empty=call.has(3))
    return [merge_heads(result) if flat else result, key, value]
