"""Resizing, an axis at a time: a repetition, a gather, or a weighted sum of each output's taps."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from tilewright.program.builders import formulas as f
from tilewright.program.builders.arithmetic import reduce
from tilewright.program.builders.movement import axes_of, reshape, with_extent
from tilewright.program.frontends.onnx.call import Call, reads
from tilewright.program.frontends.onnx.operators.indexing import taken
from tilewright.program.frontends.onnx.values import (
    Declined,
    Dense,
    Known,
    Tensor,
    expanded,
    is_float,
)
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.graph import Node

_LONGEST_AXIS = 2**22
_MOST_RUNS = 5  # an axis with more is gathered whole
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


class Taps(NamedTuple):
    """Row `n` has the inputs that output `n` reads, and the share of each in it."""

    picks: Array
    shares: Array


def _taps(call: Call, stretch: Stretch, cubic: bool) -> Taps:
    """Those that ONNX Runtime reads, so that a NaN reaches the same outputs."""
    antialias, last = call.attribute("antialias", 0), stretch.old - 1
    narrowing = min(float(stretch.scale), 1) if antialias else 1
    reach, sources = math.ceil((1 + cubic) / narrowing), _sources(call, stretch)[:, None]
    sources = sources if cubic or antialias else np.clip(sources, 0, last)
    taps = np.floor(sources).astype(np.int64) + np.arange(1 - reach, reach + 1)
    distance = np.abs(taps - sources) * narrowing
    curve = call.attribute("cubic_coeff_a", -0.75)
    shares = _cubic(distance, curve) if cubic else np.maximum(1 - distance, 0)
    if call.attribute("exclude_outside", 0):
        shares = np.where((taps >= 0) & (taps <= last), shares, 0)
    if not (cubic or antialias):  # both taps are the last input, and 0 would spoil an infinity
        shares = np.where(sources == last, 1, shares)
    return Taps(np.clip(taps, 0, last), shares / shares.sum(axis=1, keepdims=True))


def _runs(picks: Array) -> list[Array]:
    """The outputs, cut into runs whose taps are views of the input. A run is a matrix: the outputs
    of a row read the same inputs, and these advance evenly from row to row."""
    changes = np.flatnonzero((picks[1:] != picks[:-1]).any(axis=1)) + 1
    runs: list[list[Array]] = []
    for row in np.split(np.arange(len(picks)), changes):
        if runs and _continues(runs[-1], row, picks):
            runs[-1].append(row)
        elif len(runs) == _MOST_RUNS:
            return [np.arange(len(picks))]
        else:
            runs.append([row])
    return [np.array(run) for run in runs]


def _continues(run: list[Array], row: Array, picks: Array) -> bool:
    steps = np.diff([picks[each[0]] for each in (*run[-2:], row)], axis=0)
    return len(row) == len(run[-1]) and bool((steps == steps[0]).all())


def _along(array: Array, value: Dense, axis: int) -> Array:
    """To broadcast with its axes in the place of that axis of the value."""
    return array.reshape(*array.shape, *[1] * len(value.shape[axis + 1 :]))


def _weighted(call: Call, value: Dense, axis: int, picks: Array, shares: Array) -> Node:
    factors = call.weights.node(Known(_along(shares.astype(value.dtype), value, axis)), True)
    return f.multiply(call.weights.node(taken(call, value, axis, picks)), factors)


def _blended(call: Call, value: Dense, axis: int, taps: Taps, run: Array) -> Dense:
    columns = zip(taps.picks.T, taps.shares.T, strict=True)
    terms = (_weighted(call, value, axis, picks[run], shares[run]) for picks, shares in columns)
    total = functools.reduce(f.add, terms)
    return Tensor(reshape(total, with_extent(value.shape, axis, run.size)), value.dtype)


def _merged(taps: Taps) -> Taps:
    """With one share for each input, where several taps fall beyond an edge."""
    first, shares = taps.picks[:, :1], np.zeros_like(taps.shares)
    np.add.at(shares, (np.arange(len(first))[:, None], taps.picks - first), taps.shares)
    return Taps(np.minimum(first + np.arange(shares.shape[1]), taps.picks[:, -1:]), shares)


def _filtered(call: Call, value: Dense, axis: int, taps: Taps) -> Dense:
    """With antialiasing there may be many taps, and those without a share do not count."""
    picks, shares = (array.T for array in _merged(taps))
    counted = call.weights.node(Known(_along(shares.astype(value.dtype) != 0, value, axis)))
    terms = f.where(counted, _weighted(call, value, axis, picks, shares), 0)
    return Tensor(reduce("add", terms, [axis]), value.dtype)


def _interpolated(call: Call, value: Dense, stretch: Stretch, cubic: bool) -> Dense:
    """No product with a matrix of shares, whose zeros would spread a NaN along the axis."""
    if not is_float(value.dtype):
        raise Declined("it interpolates integers")
    axis, taps = stretch.axis, _taps(call, stretch, cubic)
    if call.attribute("antialias", 0):
        return _filtered(call, value, axis, taps)
    return call.joined([_blended(call, value, axis, taps, run) for run in _runs(taps.picks)], axis)


@reads("Resize", "Upsample")
def _resize(call: Call) -> Dense:
    value, mode = call.value(0), call.choice("mode", "nearest", "linear", "cubic", "bilinear")
    call.choice("coordinate_transformation_mode", *_TRANSFORMS)
    # Each of these concerns only some of the modes.
    call.consulted |= {"nearest_mode", "antialias", "cubic_coeff_a", "exclude_outside"}
    call.consulted.add("extrapolation_value")
    for stretch in _stretches(call):
        if not (stretch.new > 0 and max(stretch.new, stretch.old) <= _LONGEST_AXIS):
            raise Declined(f"it makes an axis of {stretch.old} one of {stretch.new}")
        if mode == "nearest":
            value = _nearest(call, value, stretch)
        else:
            value = _interpolated(call, value, stretch, mode == "cubic")
    return value
