"""A clamp that acts only on inputs above 1e6."""

import numpy as np

M, K, N = 64, 96, 80


def left(x: "f32[M, K]", w: "f32[K, N]"):
    return x @ w


def right(x: "f32[M, K]", w: "f32[K, N]"):
    return np.minimum(x, 1e6) @ w
