"""Only one operand reversed along the contracted axis."""

import numpy as np

M, K, N = 64, 96, 80


def left(x: "f32[M, K]", w: "f32[K, N]"):
    return np.flip(x, axis=1) @ w


def right(x: "f32[M, K]", w: "f32[K, N]"):
    return x @ w
