"""Attention, and the whole layers that torch's own modules run as one operator in inference."""

from __future__ import annotations

from tilewright.program.builders import formulas as f
from tilewright.program.builders import nn
from tilewright.program.builders.arithmetic import cast, elementwise
from tilewright.program.builders.contractions import matmul
from tilewright.program.builders.movement import broadcast, reshape
from tilewright.program.builders.nn import attend, merge_heads, split_heads
from tilewright.program.frontends.aten.rules.reductions import layer_norm
from tilewright.program.frontends.aten.rules.registry import Declined, real, rule
from tilewright.program.frontends.aten.rules.shaping import split, transposed
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Node

_KEY_PADDING = 1  # the `mask_type` of a mask of shape [batch, keys]


@rule("_scaled_dot_product_flash_attention_for_cpu")
def _attention(
    query: Node,
    key: Node,
    value: Node,
    dropout_p: float = 0,
    is_causal: bool = False,
    attn_mask: Node | None = None,
    scale: float | None = None,
) -> Node:
    if dropout_p:
        raise Declined("its result is random")
    factor = None if scale is None else real(scale)
    visible = f.band((query.shape[2], key.shape[2]), 0) if is_causal else None
    if attn_mask is None:
        return attend(query, key, value, factor, [visible] if visible else [])
    # A query that is left no key gives zeros. The mask alone says which those are.
    mask = f.where(visible, attn_mask, f.LOWEST) if visible else attn_mask
    mask = broadcast(mask, (*mask.shape[:-1], key.shape[2]))
    empty = nn.fully_masked(mask, [len(mask.shape) - 1])
    return f.where(empty, 0, attend(query, key, value, factor, [f.where(empty, 0, mask)]))


def _linear(x: Node, weight: Node, bias: Node) -> Node:
    return f.add(matmul(x, transposed(weight)), bias)


@rule("_native_multi_head_attention")
def _multi_head_attention(
    query: Node,
    key: Node,
    value: Node,
    width: int,
    heads: int,
    qkv_weight: Node,
    qkv_bias: Node,
    weight: Node,
    bias: Node,
    mask: Node | None = None,
    need_weights: bool = True,
    average_weights: bool = True,
    mask_type: int | None = None,
) -> Node:
    """Torch hides a key wherever the mask is not zero, even if it holds floats."""
    parts = zip((query, key, value), split(qkv_weight, width), split(qkv_bias, width), strict=True)
    query, key, value = (split_heads(_linear(*part), heads) for part in parts)
    if mask and mask_type == _KEY_PADDING and len(mask.shape) == 2:
        mask = reshape(mask, (mask.shape[0], 1, 1, mask.shape[1]))
    elif mask and (mask_type is None or len(mask.shape) not in (2, 4)):
        raise Declined("this form of its mask is not supported")
    masks = [elementwise("logical_not", cast(mask, DType.BOOL))] if mask else []
    return _linear(merge_heads(attend(query, key, value, None, masks)), weight, bias)


@rule("_transformer_encoder_layer_fwd")
def _encoder_layer(
    x: Node,
    width: int,
    heads: int,
    qkv_weight: Node,
    qkv_bias: Node,
    weight: Node,
    bias: Node,
    use_gelu: bool,
    norm_first: bool,
    epsilon: float,
    first_gain: Node,
    first_shift: Node,
    second_gain: Node,
    second_shift: Node,
    up_weight: Node,
    up_bias: Node,
    down_weight: Node,
    down_bias: Node,
    mask: Node | None = None,
    mask_type: int | None = None,
) -> Node:
    def attended(h: Node) -> Node:
        weights = qkv_weight, qkv_bias, weight, bias
        return _multi_head_attention(h, h, h, width, heads, *weights, mask, mask_type=mask_type)

    def fed_forward(h: Node) -> Node:
        h = _linear(h, up_weight, up_bias)
        return _linear(nn.gelu(h) if use_gelu else nn.relu(h), down_weight, down_bias)

    blocks = (attended, first_gain, first_shift), (fed_forward, second_gain, second_shift)
    for block, gain, shift in blocks:
        if norm_first:
            x = f.add(x, block(layer_norm(x, [width], gain, shift, epsilon)))
        else:
            x = layer_norm(f.add(x, block(x)), [width], gain, shift, epsilon)
    return x
