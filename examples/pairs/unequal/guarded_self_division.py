"""A guarded x / x is zero, not one, where x is zero."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return x / np.where(x == 0.0, 1.0, x)


def right(x: "f32[M, K]"):
    return x * 0.0 + 1.0
