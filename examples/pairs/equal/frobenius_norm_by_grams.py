"""The squared norm of a product from the two Gram matrices."""

import numpy as np

M, K, N = 64, 96, 80


def left(a: "f32[M, K]", b: "f32[K, N]"):
    return np.sum(np.square(a @ b))


def right(a: "f32[M, K]", b: "f32[K, N]"):
    return np.sum((a.T @ a) * (b @ b.T))
