"""A cumulative sum over rows moves across a matmul."""

import numpy as np

M, K, N = 64, 96, 80


def left(x: "f32[M, K]", w: "f32[K, N]"):
    return np.cumsum(x @ w, axis=0)


def right(x: "f32[M, K]", w: "f32[K, N]"):
    return np.cumsum(x, axis=0) @ w
