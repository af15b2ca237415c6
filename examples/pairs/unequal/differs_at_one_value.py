"""A select that fires only when an input equals 1234.5."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return x * 2.0


def right(x: "f32[M, K]"):
    return np.where(x == 1234.5, 0.0, x + x)
