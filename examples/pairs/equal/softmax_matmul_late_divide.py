"""The softmax division moved after the matmul."""

import numpy as np

M, K, N = 64, 96, 80


def left(x: "f32[M, K]", v: "f32[K, N]"):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return (e / np.sum(e, axis=-1, keepdims=True)) @ v


def right(x: "f32[M, K]", v: "f32[K, N]"):
    e = np.exp(x - np.max(x, axis=-1, keepdims=True))
    return (e @ v) / np.sum(e, axis=-1, keepdims=True)
