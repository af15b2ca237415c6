"""The RMSNorm scale applied after the matmul and the gain folded into the weight."""

import numpy as np

M, K, N = 64, 96, 80


def left(x: "f32[M, K]", g: "f32[K]", w: "f32[K, N]"):
    r = 1.0 / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6)
    return (x * r * g) @ w


def right(x: "f32[M, K]", g: "f32[K]", w: "f32[K, N]"):
    s = np.sqrt(np.sum(np.square(x), axis=-1, keepdims=True) / x.shape[1] + 1e-6)
    return (x @ (g[:, None] * w)) / s
