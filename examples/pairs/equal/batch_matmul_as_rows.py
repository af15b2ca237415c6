"""A batched matmul with a shared weight is one tall matmul."""

import numpy as np

B, M, K, N = 6, 64, 96, 80


def left(x: "f32[B, M, K]", w: "f32[K, N]"):
    return np.einsum("bmk,kn->bmn", x, w)


def right(x: "f32[B, M, K]", w: "f32[K, N]"):
    rows = np.reshape(x, (x.shape[0] * x.shape[1], x.shape[2]))
    return np.reshape(rows @ w, (x.shape[0], x.shape[1], w.shape[1]))
