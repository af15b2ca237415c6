"""Matrix products, convolutions and pools."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.program.builders import convolution
from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import reduce
from tilewright.program.builders.contractions import matmul
from tilewright.program.builders.movement import broadcast, reshape
from tilewright.program.frontends.aten.rules.registry import Declined, real, rule
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Reshape, Shape, TensorType


def _unmerged(x: Node, kept: int) -> Shape:
    """The axes that torch merged into the first, to make a matrix or a batch of them."""
    source = x.operands[0].shape if isinstance(x.operator, Reshape) else x.shape
    return source[:-kept] if source[-kept:] == x.shape[-kept:] else x.shape[:1]


def _product(left: Node, right: Node) -> Node:
    """With those axes apart again. Torch's reshape of the result then cancels ours, and nothing
    stands between the product and what follows it."""
    if not left.dtype.is_float:
        raise Declined("it is supported only for floats")
    if len(left.shape) == 3:
        batch = max(_unmerged(left, 2), _unmerged(right, 2), key=len)
        return matmul(*(reshape(x, (*batch, *x.shape[1:])) for x in (left, right)))
    rows = _unmerged(left, 1) if len(left.shape) == 2 else ()
    return matmul(reshape(left, (*rows, left.shape[-1])), right)


@rule("mm bmm mv dot")
def _matmul(left: Node, right: Node, *, out: TensorType) -> Node:
    return reshape(_product(left, right), out.shape)


@rule("addmm baddbmm addmv")
def _biased_matmul(
    bias: Node, left: Node, right: Node, beta: float = 1, alpha: float = 1, *, out: TensorType
) -> Node:
    result = f.multiply(_product(left, right), real(alpha))
    if len(bias.shape) == len(out.shape):
        bias = reshape(broadcast(bias, out.shape), result.shape)
    return reshape(f.add(result, f.multiply(bias, real(beta))) if beta else result, out.shape)


def _each(values: Sequence[int] | int, rank: int) -> Any:
    """One value stands for all the axes."""
    listed = [values] if isinstance(values, int) else list(values)
    return listed * rank if len(listed) == 1 else listed


@rule("convolution")
def _convolution(
    x: Node,
    weight: Node,
    bias: Node | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
) -> Node:
    if not x.dtype.is_float:
        raise Declined("it is supported only for floats")
    steps, pads, gaps, extra = (
        _each(values, len(x.shape) - 2) for values in (stride, padding, dilation, output_padding)
    )
    if transposed:
        return convolution.conv_transpose(x, weight, bias, steps, pads, extra, groups, gaps)
    return convolution.conv(x, weight, bias, steps, pads, gaps, groups)


@rule("convolution_backward")
def _convolution_backward(
    grad: Node,
    x: Node,
    weight: Node,
    bias_sizes: Sequence[int] | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    transposed: bool,
    output_padding: Sequence[int],
    groups: int,
    output_mask: Sequence[bool],
) -> list[Node]:
    if transposed:
        raise Declined("it is not supported for a transposed convolution")
    steps, pads, gaps = (_each(values, len(x.shape) - 2) for values in (stride, padding, dilation))
    return [
        convolution.conv_input_grad(x.shape, weight, grad, steps, pads, gaps, groups),
        convolution.conv_weight_grad(x, weight.shape, grad, steps, pads, gaps, groups),
        reduce("add", grad, [0, *range(2, len(x.shape))]),
    ]


def _images(x: Node, rank: int) -> Node:
    """A pool also takes one image without a batch axis."""
    if not x.dtype.is_float:
        raise Declined("it is supported only for floats")
    return x if len(x.shape) == rank + 2 else reshape(x, (1, *x.shape))


def _pools(rank: int) -> None:
    @rule(f"max_pool{rank}d_with_indices")
    def maximum(
        x: Node,
        kernel: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] | int = 0,
        dilation: Sequence[int] | int = 1,
        ceil_mode: bool = False,
        *,
        out: TensorType,
    ) -> Node:
        taps, steps, pads, gaps = (
            _each(values, rank) for values in (kernel, stride or kernel, padding, dilation)
        )
        result = convolution.max_pool(_images(x, rank), taps, steps, pads, gaps, ceil_mode)
        return reshape(result, out.shape)

    @rule(f"avg_pool{rank}d")
    def average(
        x: Node,
        kernel: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] | int = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        *,
        out: TensorType,
    ) -> Node:
        taps, steps, pads = (_each(values, rank) for values in (kernel, stride or kernel, padding))
        images = _images(x, rank)
        result = convolution.avg_pool(images, taps, steps, pads, ceil_mode, count_include_pad)
        return reshape(result, out.shape)

    @rule(f"_adaptive_avg_pool{rank}d")
    def adaptive_average(x: Node, sizes: Sequence[int], *, out: TensorType) -> Node:
        return average(x, _even_windows(x, sizes), out=out)

    @rule(f"adaptive_max_pool{rank}d")
    def adaptive_maximum(x: Node, sizes: Sequence[int], *, out: TensorType) -> Node:
        return maximum(x, _even_windows(x, sizes), out=out)


def _even_windows(x: Node, sizes: Sequence[int]) -> list[int]:
    pairs = list(zip(x.shape[-len(sizes) :], sizes, strict=True))
    if any(extent % size for extent, size in pairs):
        raise Declined("its windows have different sizes")
    return [extent // size for extent, size in pairs]


_pools(2)
_pools(3)
