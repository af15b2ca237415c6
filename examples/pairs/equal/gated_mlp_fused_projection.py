"""The gate and up projections of a SiLU MLP computed by one matmul."""

import numpy as np

M, K, N = 64, 96, 80


def left(x: "f32[M, K]", u: "f32[K, N]", w: "f32[K, N]"):
    g = x @ u
    return g / (1.0 + np.exp(-g)) * (x @ w)


def right(x: "f32[M, K]", u: "f32[K, N]", w: "f32[K, N]"):
    n = u.shape[1]
    h = x @ np.concatenate([u, w], axis=1)
    return h[:, :n] * h[:, n:] / (np.exp(-h[:, :n]) + 1.0)
