"""Resizing, an axis at a time: a repetition, a gather, or a product with interpolation weights."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright.program.arrange import axes_of, with_extent
from tilewright.program.dtypes import Array
from tilewright.program.onnx.call import Call, reads
from tilewright.program.onnx.operators.indexing import taken
from tilewright.program.onnx.values import Declined, Dense, Known, Tensor, expanded, is_float
from tilewright.program.products import Factor, product

_LARGEST_MATRIX = 2**26
_TRANSFORMS = (
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
)
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda x: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: np.floor(x + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


class Stretch(NamedTuple):
    axis: int
    old: int
    new: int
    scale: np.float32


def _stretches(call: Call) -> list[Stretch]:
    shape, at = call.shape(), 2 if call.op_type == "Resize" and call.opset > 10 else 1
    axes = axes_of(call.attribute("axes", range(len(shape))), len(shape))
    policy = call.choice("keep_aspect_ratio_policy", "stretch", "not_larger", "not_smaller")
    olds = [shape[axis] for axis in axes]
    if call.has(3) and (news := call.ints(3)):
        scales = np.array(news, np.float32) / np.array(olds, np.float32)
        if policy != "stretch":
            scales[:] = scales.min() if policy == "not_larger" else scales.max()
            news = [math.floor(scale * n + 0.5) for scale, n in zip(scales, olds, strict=True)]
    else:
        scales = np.array(call.known(at) if call.has(at) else call.attribute("scales"), np.float32)
        news = [math.floor(scale * n) for scale, n in zip(scales, olds, strict=True)]
    stretches = [Stretch(*each) for each in zip(axes, olds, news, scales, strict=True)]
    return [stretch for stretch in stretches if stretch.scale != 1]


def _sources(call: Call, stretch: Stretch) -> Array:
    """Where each output lies in the input. In float32, since that decides ties in runtimes."""
    _, old, new, scale = stretch
    early = call.op_type == "Upsample" or call.opset < 11
    mode = "asymmetric" if early else call.choice("coordinate_transformation_mode", *_TRANSFORMS)
    at = np.arange(new, dtype=np.float32)
    if new == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return at
    if mode == "align_corners":
        return at * (old - 1) / (new - 1)
    if mode == "asymmetric":
        return at / scale
    shift = old / 2 * (1 - new / (scale * old)) if mode == "half_pixel_symmetric" else 0
    return np.asarray(shift + (at + 0.5) / scale - (0 if mode == "tf_half_pixel_for_nn" else 0.5))


def _nearest(call: Call, value: Dense, stretch: Stretch) -> Dense:
    axis, old, new, scale = stretch
    if call.op_type == "Upsample" or call.opset < 11:
        rounding = "ceil" if scale < 1 else "floor"
    else:
        rounding = call.choice("nearest_mode", *_ROUNDINGS)
    picks = np.clip(_ROUNDINGS[rounding](_sources(call, stretch)), 0, old - 1).astype(np.int64)
    if new % old or not np.array_equal(picks, np.arange(new) // (new // old)):
        return taken(call, value, axis, picks)
    shape = value.shape
    spread = call.reshaped(value, with_extent(shape, axis, old, 1))
    spread = expanded(spread, with_extent(shape, axis, old, new // old))
    return call.reshaped(spread, with_extent(shape, axis, new))


def _cubic(d: Array, a: float) -> Array:
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, ((d - 5) * d + 8) * d * a - 4 * a
    return np.where(d <= 1, near, np.where(d < 2, far, 0))


def _shares(call: Call, stretch: Stretch, cubic: bool) -> Array:
    """The matrix whose row `n` has each input's share in output `n`."""
    narrowing = min(float(stretch.scale), 1) if call.attribute("antialias", 0) else 1
    reach, sources = math.ceil((1 + cubic) / narrowing), _sources(call, stretch)[:, None]
    taps = np.floor(sources).astype(np.int64) + np.arange(1 - reach, reach + 1)
    distance = np.abs(taps - sources) * narrowing
    curve = call.attribute("cubic_coeff_a", -0.75)
    shares = _cubic(distance, curve) if cubic else np.maximum(1 - distance, 0)
    if call.attribute("exclude_outside", 0):
        shares = np.where((taps >= 0) & (taps < stretch.old), shares, 0)
    matrix = np.zeros((stretch.new, stretch.old))
    places = np.arange(stretch.new)[:, None], np.clip(taps, 0, stretch.old - 1)
    np.add.at(matrix, places, shares / shares.sum(axis=1, keepdims=True))
    return matrix


def _interpolated(call: Call, value: Dense, stretch: Stretch, cubic: bool) -> Dense:
    if not is_float(value.dtype):
        raise Declined("it interpolates integers")
    matrix = call.weights.node(Known(_shares(call, stretch, cubic).astype(value.dtype)), True)
    labels = tuple(range(len(value.shape)))
    factors = [Factor(call.weights.node(value), labels), Factor(matrix, (-1, stretch.axis))]
    return Tensor(product(factors, with_extent(labels, stretch.axis, -1)), value.dtype)


@reads("Resize", "Upsample")
def _resize(call: Call) -> Dense:
    value, mode = call.value(0), call.choice("mode", "nearest", "linear", "cubic", "bilinear")
    call.choice("coordinate_transformation_mode", *_TRANSFORMS)
    # Each of these concerns only some of the modes.
    call.consulted |= {"nearest_mode", "antialias", "cubic_coeff_a", "exclude_outside"}
    call.consulted.add("extrapolation_value")
    for stretch in _stretches(call):
        if not 0 < stretch.new * (1 if mode == "nearest" else stretch.old) <= _LARGEST_MATRIX:
            raise Declined(f"it makes an axis of {stretch.old} one of {stretch.new}")
        if mode == "nearest":
            value = _nearest(call, value, stretch)
        else:
            value = _interpolated(call, value, stretch, mode == "cubic")
    return value
