"""Leaky ReLU as a select or as a maximum, before a matmul."""

import numpy as np

M, K, N = 64, 96, 80


def left(x: "f32[M, K]", w: "f32[K, N]"):
    return np.where(x > 0.0, x, 0.25 * x) @ w


def right(x: "f32[M, K]", w: "f32[K, N]"):
    return np.maximum(x, 0.25 * x) @ w
