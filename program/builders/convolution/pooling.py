"""The maximum and the average of each window, as `tilewright.ops` offers them."""

from __future__ import annotations

from fractions import Fraction

from tilewright.program.builders.arithmetic import as_float, cast, elementwise
from tilewright.program.builders.convolution import options
from tilewright.program.builders.convolution.filtering import Layout
from tilewright.program.builders.convolution.options import Padding, Sizes
from tilewright.program.builders.convolution.sliding import Slide, least_integer, pooled
from tilewright.program.builders.formulas import LOWEST
from tilewright.program.builders.movement import constant, iota, mismatch, with_extent
from tilewright.program.builders.nn import widened
from tilewright.program.ir.graph import Node
from tilewright.program.ir.holding import overflows_early
from tilewright.program.ir.operators import Shape


def max_pool(
    x: Node,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
    *,
    channels_last: bool = False,
) -> Node:
    """The maximum of each window over 1 to 3 spatial axes, as torch's `max_pool2d`.

    `stride` is `kernel_size` unless given. Padding is never the maximum."""
    layout = options.layout_of(x.shape, channels_last)
    slides = _slides(x, layout, kernel_size, stride, padding, dilation, ceil_mode)
    fill = LOWEST if x.dtype.is_float else cast(least_integer(x.dtype.numpy), x.dtype)
    return pooled("maximum", x, slides, fill, layout.first)


def avg_pool(
    x: Node,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    *,
    channels_last: bool = False,
) -> Node:
    """The mean of each window over 1 to 3 spatial axes, as torch's `avg_pool2d`.

    `stride` is `kernel_size` unless given. Padding counts as zeros if `count_include_pad`."""
    layout = options.layout_of(x.shape, channels_last)
    slides = _slides(x, layout, kernel_size, stride, padding, 1, ceil_mode)
    margins = options.flag("count_include_pad", count_include_pad)
    counts = constant(Fraction(1))
    for axis, slide in enumerate(slides, layout.first):
        shape = with_extent((1,) * len(x.shape), axis, slide.places)
        counts = elementwise("multiply", counts, _counts(slide, margins, shape, axis))
    sums = pooled("add", widened(as_float(x)), slides, 0, layout.first)
    means = elementwise("divide", sums, counts)
    return cast(means, x.dtype) if overflows_early(x.dtype) else means


def _slides(
    x: Node,
    layout: Layout,
    kernel_size: Sizes,
    stride: Sizes | None,
    padding: Padding,
    dilation: Sizes,
    ceil_mode: bool,
) -> list[Slide]:
    extents, ceil = layout.extents(x.shape), options.flag("ceil_mode", ceil_mode)
    kernel = options.each("kernel_size", kernel_size, len(extents))
    step = kernel if stride is None else stride
    slides = options.slides(extents, kernel, step, padding, dilation, ceil)
    for slide in slides:
        if (widest := max(slide.before, slide.after)) >= slide.span:
            cause = f"a padding of {widest} holds a whole window of {slide.span}"
            raise mismatch(cause, f"Pad by less than {slide.span}.")
    return slides


def _counts(slide: Slide, margins: bool, shape: Shape, axis: int) -> Node:
    """How many elements each window averages along one axis."""
    low = 0 if margins else slide.before
    high = slide.before + slide.extent + (slide.after if margins else 0)
    if not low and (slide.places - 1) * slide.stride + slide.taps <= high:
        return constant(slide.taps)
    first = elementwise("multiply", as_float(iota(shape, axis)), slide.stride)
    stop = elementwise("minimum", elementwise("add", first, slide.taps), high)
    return elementwise("subtract", stop, elementwise("maximum", first, low))
