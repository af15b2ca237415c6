"""Operators that NumPy lacks. A program file may call them, and they work on real arrays too."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tilewright.program.builders import convolution
from tilewright.program.builders.eager import on_arrays
from tilewright.program.errors import InputError
from tilewright.program.interpreter.operators import linear_states
from tilewright.program.ir.dtypes import EXTENSIONS, Array
from tilewright.program.ir.functions import FUNCTIONS

__all__ = [
    "avg_pool",
    "batch_conv",
    "conv",
    "conv_input_grad",
    "conv_transpose",
    "conv_weight_grad",
    "deform_conv",
    "erf",
    "grad",
    "linear_scan",
    "local_conv",
    "masked_conv",
    "max_pool",
    "top_k",
    "value_and_grad",
]

conv = on_arrays(convolution.conv)
conv_transpose = on_arrays(convolution.conv_transpose)
conv_input_grad = on_arrays(convolution.conv_input_grad)
conv_weight_grad = on_arrays(convolution.conv_weight_grad)
local_conv = on_arrays(convolution.local_conv)
batch_conv = on_arrays(convolution.batch_conv)
masked_conv = on_arrays(convolution.masked_conv)
deform_conv = on_arrays(convolution.deform_conv)
max_pool = on_arrays(convolution.max_pool)
avg_pool = on_arrays(convolution.avg_pool)


def erf(x: ArrayLike) -> Array:
    """The error function of each element. Floats keep their dtype; integers give float64."""
    array = np.asarray(x)
    values = FUNCTIONS["erf"].numpy(array.astype(np.float64))
    return values if array.dtype.kind in "biu" else values.astype(array.dtype)


def linear_scan(a: ArrayLike, b: ArrayLike, axis: int = -1) -> Array:
    """Every `h[t] = a[t] * h[t - 1] + b[t]` along an axis, from `h = 0`. `a` and `b` broadcast.

    The result has the dtype of `a * b`, or float64 for integers. The state is at least float32."""
    # A Python number takes the other operand's dtype, as it does in `a * b`.
    dtype = np.result_type(*(x if isinstance(x, int | float) else np.asarray(x) for x in (a, b)))
    dtype = np.dtype(np.float64) if dtype.kind in "biu" else dtype
    wide = np.promote_types(dtype, np.float32)
    return linear_states(np.asarray(a, wide), np.asarray(b, wide), axis).astype(dtype)


def top_k(x: ArrayLike, k: int, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """The `k` largest or smallest elements along an axis, in that order, and their places.

    Of equal elements the first comes first. NaN counts as larger than any number."""
    array = np.asarray(x)
    if not 1 <= k <= (extent := array.shape[axis]):
        cause = f"cannot take the top {k} of {extent} elements"
        raise InputError("shape_mismatch", cause, f"Ask for 1 to {extent}.")
    keys = array.astype(np.float32) if array.dtype.name in EXTENSIONS else array
    order = np.argsort(np.flip(keys, axis) if largest else keys, axis, kind="stable")
    places = (extent - 1 - np.flip(order, axis) if largest else order).take(range(k), axis)
    return np.take_along_axis(array, places, axis), places


def grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """The function that gives the gradient of `function` by the arguments at `argnums`.

    Such an argument is a float tensor, or a tuple, list or dictionary of them. A result that is no
    scalar is summed. With `has_aux`, `function` gives `(result, aux)`, and this `(gradient, aux)`.
    On real arrays, `function` is read from its source as a program is."""
    from tilewright.program.frontends.numpy.live import Deferred  # most never need the reader

    return Deferred("tilewright.ops.grad", (function, argnums, has_aux))


def value_and_grad(
    function: Callable[..., Any], argnums: int | Sequence[int] = 0, has_aux: bool = False
) -> Callable[..., Any]:
    """As `grad`, but the function gives `(what function returns, gradient)`."""
    from tilewright.program.frontends.numpy.live import Deferred

    return Deferred("tilewright.ops.value_and_grad", (function, argnums, has_aux))
