"""The cases of `contest.py`, each as an ordinary NumPy program. It is what Tilewright is given,
what NumPy runs, and in float64 the reference."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

RMS_EPSILON = 1e-6
LAYER_EPSILON = 1e-5
_CACHE_LINE = 64

Shape = tuple[int, ...]


def matmul(a, b):
    return a @ b


def softmax(x):
    e = np.exp(x - x.max(axis=-1, keepdims=True))
    return e / e.sum(axis=-1, keepdims=True)


def rmsnorm(x, g):
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + RMS_EPSILON) * g


def layernorm(x, g, b):
    centred = x - x.mean(axis=-1, keepdims=True)
    variance = (centred**2).mean(axis=-1, keepdims=True)
    return centred / np.sqrt(variance + LAYER_EPSILON) * g + b


def rmsnorm_matmul(x, w):
    return (x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + RMS_EPSILON)) @ w


def swiglu(x, gate, up, down):
    h = x @ gate
    return (h / (1 + np.exp(-h)) * (x @ up)) @ down


def attention(q, k, v):
    return softmax(q @ np.swapaxes(k, -1, -2) / math.sqrt(q.shape[-1])) @ v


def convolution(x, w, b):
    padded = np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1)))
    windows = sliding_window_view(padded, (3, 3), axis=(2, 3))
    return np.maximum(
        np.einsum("bchwij,fcij->bfhw", windows, w, optimize=True) + b[:, None, None], 0
    )


class Case(NamedTuple):
    """The program takes `arguments`, which change from call to call, and then `weights`."""

    program: Callable[..., np.ndarray]
    sizes: Shape
    arguments: dict[str, Shape]
    weights: dict[str, Shape]

    @property
    def name(self) -> str:
        return self.program.__name__

    def arrays(self) -> dict[str, np.ndarray]:
        """The same in every process. A product with a weight keeps the scale of its input."""
        rng = np.random.default_rng(0)
        arrays = {}
        for name, shape in (self.arguments | self.weights).items():
            scale = _fan_in(shape) ** -0.5 if name in self.weights else 1
            arrays[name] = _aligned(shape)
            arrays[name][...] = rng.standard_normal(shape, np.float32) * scale
        return arrays

    def reference(self) -> np.ndarray:
        return self.program(*(array.astype(np.float64) for array in self.arrays().values()))


def _fan_in(shape: Shape) -> int:
    return shape[0] if len(shape) == 2 else math.prod(shape[1:])


def _aligned(shape: Shape) -> np.ndarray:
    """As torch and ONNX Runtime align their own tensors. NumPy leaves it to chance."""
    size = 4 * math.prod(shape)
    raw = np.empty(size + _CACHE_LINE, np.uint8)
    start = -raw.ctypes.data % _CACHE_LINE
    return raw[start : start + size].view(np.float32).reshape(shape)


def cases(shrink: int = 1) -> dict[str, Case]:
    """`shrink` divides every size, to try the benchmark itself."""
    n8, n56, n64, n512, n1024, n2816, n4096 = (
        max(size // shrink, 2) for size in (8, 56, 64, 512, 1024, 2816, 4096)
    )
    square, large, tokens = (n1024, n1024), (n4096, n4096), (n512, n1024)
    heads, images = (n8, n1024, n64), (n8, n64, n56, n56)
    projections = {"gate": (n1024, n2816), "up": (n1024, n2816), "down": (n2816, n1024)}
    listed = [
        Case(matmul, (n1024, *square), {"a": square, "b": square}, {}),
        Case(softmax, large, {"x": large}, {}),
        Case(rmsnorm, large, {"x": large}, {"g": (n4096,)}),
        Case(layernorm, (n4096, n1024), {"x": (n4096, n1024)}, {"g": (n1024,), "b": (n1024,)}),
        Case(rmsnorm_matmul, (n512, *square), {"x": tokens}, {"w": square}),
        Case(swiglu, (*tokens, n2816), {"x": tokens}, projections),
        Case(attention, heads, dict.fromkeys("qkv", heads), {}),
        Case(convolution, images, {"x": images}, {"w": (n64, n64, 3, 3), "b": (n64,)}),
    ]
    return {case.name: case for case in listed}
