"""Two matmuls that share an input become one."""

import numpy as np

M, K, L, N = 64, 96, 40, 80


def left(x: "f32[M, K]", u: "f32[K, N]", w: "f32[K, L]"):
    return np.concatenate([x @ u, x @ w], axis=1)


def right(x: "f32[M, K]", u: "f32[K, N]", w: "f32[K, L]"):
    return x @ np.concatenate([u, w], axis=1)
