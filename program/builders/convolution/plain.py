"""Convolution, its transpose and its two gradients, as `tilewright.ops` offers them."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.program.builders.contractions import product
from tilewright.program.builders.convolution import filtering, options
from tilewright.program.builders.convolution.filtering import FILTER, Layout, filter_axes, labelled
from tilewright.program.builders.convolution.options import Padding, Sizes
from tilewright.program.builders.convolution.sliding import Slide
from tilewright.program.builders.convolution.transposing import transposed
from tilewright.program.builders.movement import mismatch, reshape
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Shape

WEIGHT_AXES = "filters, channels / groups, *kernel"
_TRANSPOSED_AXES = "channels, filters / groups, *kernel"


def geometry(
    image: Shape,
    weight: Shape,
    stride: Sizes,
    padding: Padding,
    dilation: Sizes,
    groups: int,
    channels_last: bool,
) -> tuple[Layout, int, list[Slide]]:
    """The checked layout, number of groups and windows of a convolution of these shapes."""
    layout, groups = options.layout_of(image, channels_last), options.count("groups", groups)
    options.require_rank(weight, len(image), image, WEIGHT_AXES)
    remedy = f"The weight's axes are [{WEIGHT_AXES}], and `groups` is {groups}."
    options.require_channels(image, layout, weight[1] * groups, remedy)
    filtering.grouped(groups, FILTER, weight[0])
    slides = options.slides(layout.extents(image), weight[2:], stride, padding, dilation)
    return layout, groups, slides


def conv(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    channels_last: bool = False,
) -> Node:
    """Convolution over 1 to 3 spatial axes, as torch's `conv2d`: the kernel is not flipped.

    `x` is `[batch, channels, *spatial]`, or with `channels_last` `[batch, *spatial, channels]`,
    and so is the result. `weight` is always `[filters, channels / groups, *kernel]`. `padding` is
    "same", "valid", an integer, or for each axis an integer or `(before, after)`."""
    layout, groups, slides = geometry(
        x.shape, weight.shape, stride, padding, dilation, groups, channels_last
    )
    (x, weight), filters = options.summable(x, weight), weight.shape[0]
    options.require_bias(bias, filters)
    kernels = labelled(weight, filter_axes(filters, layout.channels(x.shape), groups, slides))
    return layout.biased(filtering.convolved(x, kernels, filters, groups, slides, layout), bias)


def conv_transpose(
    x: Node,
    weight: Node,
    bias: Node | None = None,
    stride: Sizes = 1,
    padding: Padding = 0,
    output_padding: Sizes = 0,
    groups: int = 1,
    dilation: Sizes = 1,
    *,
    channels_last: bool = False,
) -> Node:
    """Transposed convolution, as torch's `conv_transpose2d`.

    `weight` is `[channels, filters / groups, *kernel]`. `padding` is cut from the result, and
    `output_padding` is added to its end. "same" gives `stride` times the input's extent."""
    layout, groups = options.layout_of(x.shape, channels_last), options.count("groups", groups)
    options.require_rank(weight.shape, len(x.shape), x.shape, _TRANSPOSED_AXES)
    remedy = f"The weight's axes are [{_TRANSPOSED_AXES}]."
    options.require_channels(x.shape, layout, weight.shape[0], remedy)
    options.require_bias(bias, weight.shape[1] * groups)
    extents, rank = layout.extents(x.shape), len(x.shape) - 2
    strides = options.each("stride", stride, rank)
    dilations = options.each("dilation", dilation, rank)
    spans = [(taps - 1) * d + 1 for taps, d in zip(weight.shape[2:], dilations, strict=True)]
    cuts = _cuts(padding, spans, strides)
    extras = options.each("output_padding", output_padding, rank, least=0)
    kept = list(map(_kept, extents, spans, strides, cuts, extras))
    x, weight = options.summable(x, weight)
    result = transposed(x, weight, groups, strides, dilations, kept, layout)
    return layout.biased(result, bias)


def _cuts(padding: Padding, spans: Sequence[int], strides: Sequence[int]) -> list[tuple[int, int]]:
    if not options.is_same(padding):
        return options.pairs(padding, len(spans))
    totals = [span - stride for span, stride in zip(spans, strides, strict=True)]
    return [(max(total, 0) // 2, total - max(total, 0) // 2) for total in totals]


def _kept(extent: int, span: int, stride: int, cut: tuple[int, int], extra: int) -> range:
    full = (extent - 1) * stride + span + extra
    if full <= sum(cut):
        cause = f"a padding of {cut} leaves nothing of an output axis of {full}"
        raise mismatch(cause, "A transposed convolution's padding is cut off: give less.")
    return range(cut[0], full - cut[1])


def require_output(
    name: str, node: Node, batch: int, filters: int, slides: Sequence[Slide], layout: Layout
) -> None:
    shape = layout.shape(batch, filters, [slide.places for slide in slides])
    axes = "batch, *output, filters" if layout.channels_last else "batch, filters, *output"
    options.require_shape(name, node, shape, axes)


def conv_input_grad(
    input_shape: Sequence[int],
    weight: Node,
    grad_output: Node,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    channels_last: bool = False,
) -> Node:
    """The gradient of `conv` for its input, as `torch.nn.grad.conv2d_input`."""
    image = options.sizes("input_shape", input_shape)
    layout, groups, slides = geometry(
        image, weight.shape, stride, padding, dilation, groups, channels_last
    )
    require_output("grad_output", grad_output, image[0], weight.shape[0], slides, layout)
    strides, dilations = [s.stride for s in slides], [s.dilation for s in slides]
    kept = [range(slide.before, slide.before + slide.extent) for slide in slides]
    grad_output, weight = options.summable(grad_output, weight)
    return transposed(grad_output, weight, groups, strides, dilations, kept, layout)


def conv_weight_grad(
    x: Node,
    weight_shape: Sequence[int],
    grad_output: Node,
    stride: Sizes = 1,
    padding: Padding = 0,
    dilation: Sizes = 1,
    groups: int = 1,
    *,
    channels_last: bool = False,
) -> Node:
    """The gradient of `conv` for its weight, as `torch.nn.grad.conv2d_weight`."""
    shape = options.sizes("weight_shape", weight_shape)
    layout, groups, slides = geometry(
        x.shape, shape, stride, padding, dilation, groups, channels_last
    )
    require_output("grad_output", grad_output, x.shape[0], shape[0], slides, layout)
    x, grad_output = options.summable(x, grad_output)
    filters = filtering.grouped(groups, FILTER, shape[0])
    outputs = labelled(grad_output, layout.axes(x.shape[0], filters, filtering.places_of(slides)))
    axes = filter_axes(shape[0], layout.channels(x.shape), groups, slides)
    taps = filtering.windowed(x, groups, slides, layout)
    return reshape(product([outputs, taps], tuple(axes)), shape)
