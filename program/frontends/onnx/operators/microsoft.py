"""The fused operators that ONNX Runtime's optimizer writes into transformer models."""

from __future__ import annotations

import numpy as np

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import cast, elementwise, reduce
from tilewright.program.builders.contractions import matmul
from tilewright.program.builders.movement import expand, iota, select
from tilewright.program.builders.nn import attend, merge_heads, split_heads
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.operators.indexing import taken
from tilewright.program.frontends.onnx.operators.linear import scaled_product
from tilewright.program.frontends.onnx.values import Declined
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Gather


def _plus(call: Call, x: Node, position: int) -> Node:
    return f.add(x, call.weight(position)) if call.has(position) else x


def _refuse_inputs(call: Call, *positions: int) -> None:
    if given := [position for position in positions if call.has(position)]:
        raise Declined(f"its input {given[0]} is not supported")


@reads("com.microsoft.Gelu", "com.microsoft.BiasGelu")
def _gelu(call: Call) -> Node:
    return nn.gelu(_plus(call, call.tensor(), 1))


@reads("com.microsoft.FastGelu")
def _fast_gelu(call: Call) -> Node:
    return nn.tanh_gelu(_plus(call, call.tensor(), 1))


@reads("com.microsoft.QuickGelu")
def _quick_gelu(call: Call) -> Node:
    x = call.tensor()
    return f.multiply(x, nn.sigmoid(f.multiply(x, call.number("alpha", 1.702))))


@reads("com.microsoft.FusedMatMul")
def _fused_matmul(call: Call) -> Node:
    call.choice("transBatchA", 0)
    call.choice("transBatchB", 0)
    return scaled_product(call)


@reads("com.microsoft.SkipLayerNormalization", "com.microsoft.SkipSimplifiedLayerNormalization")
def _skip_norm(call: Call) -> list[Node]:
    if call.wants(1) or call.wants(2):
        raise Declined("its statistics are not supported")
    simplified, epsilon = "Simplified" in call.op_type, call.number("epsilon", 1e-12)
    x = _plus(call, f.add(call.tensor(0), call.tensor(1)), 3 if simplified else 4)
    axes = [len(x.shape) - 1]
    if simplified:
        result = f.multiply(f.divide(x, nn.root_mean_square(x, axes, epsilon)), call.weight(2))
    else:
        result = _plus(call, f.multiply(nn.standardized(x, axes, epsilon), call.weight(2)), 3)
    return [result, x, x, x]


@reads("com.microsoft.EmbedLayerNormalization")
def _embedding_norm(call: Call) -> list[Node]:
    def rows(table: int, picks: int) -> Node:
        return Node(Gather(0), (call.weight(table), call.weights.stored(call.value(picks))))

    call.consulted.add("mask_index_type")
    batch, tokens = call.shape(0)
    leading = call.weights.node(taken(call, call.value(3), 0, np.arange(tokens)))
    x = f.add(rows(2, 0), rows(3, 8) if call.has(8) else leading)
    x = f.add(x, rows(4, 1)) if call.has(1) else x
    plain = nn.standardized(x, [2], call.number("epsilon", 1e-12))
    lengths = f.multiply(iota((batch,), 0), 0)
    if call.has(7):
        lengths = reduce("add", elementwise("equal", call.tensor(7), 1), [1])
    return [_plus(call, f.multiply(plain, call.weight(5)), 6), cast(lengths, DType.I32), x]


def _attended(call: Call, operands: list[Node], mask_at: int, bias_at: int) -> Node:
    query, key, value = (split_heads(x, call.attribute("num_heads")) for x in operands)
    (batch, _, queries, _), keys = query.shape, key.shape[2]
    masks, filtered = [], call.number("mask_filter_value", -10000)
    if call.has(mask_at):
        mask = call.tensor(mask_at)
        if mask.shape == (batch,):
            keep = f.less(iota((batch, keys), 1), expand(mask, [1]))
        elif mask.shape in ((batch, keys), (batch, queries, keys)):
            keep = f.less(0, mask)
        else:
            raise Declined("this form of mask is not supported")
        masks.append(f.where(expand(keep, [1, 2][: 4 - len(keep.shape)]), 0, filtered))
    masks += [call.tensor(bias_at)] if call.has(bias_at) else []
    masks += [f.band((queries, keys), 0)] if call.attribute("unidirectional", 0) else []
    scale = call.number("scale", 0) if call.attribute("scale", 0) else None
    return merge_heads(attend(query, key, value, scale, masks))


@reads("com.microsoft.Attention")
def _packed_attention(call: Call) -> Node:
    _refuse_inputs(call, 4, 6)
    call.choice("do_rotary", 0)
    packed = _plus(call, matmul(call.tensor(0), call.weight(1)), 2)
    first, second, third = call.attribute("qkv_hidden_sizes", [packed.shape[2] // 3] * 3)
    spans = (
        range(first),
        range(first, first + second),
        range(first + second, first + second + third),
    )
    return _attended(call, [select(packed, 2, span) for span in spans], 3, 5)


@reads("com.microsoft.MultiHeadAttention")
def _multi_head_attention(call: Call) -> Node:
    _refuse_inputs(call, *range(6, len(call.inputs)))
    if not all(call.has(n) and len(call.shape(n)) == 3 for n in range(3)):
        raise Declined("packed or split heads are not supported")
    operands, start = [], 0
    for x in map(call.tensor, range(3)):
        span = range(start, start := start + x.shape[2])
        operands.append(f.add(x, select(call.weight(3), 0, span)) if call.has(3) else x)
    return _attended(call, operands, 4, 5)
