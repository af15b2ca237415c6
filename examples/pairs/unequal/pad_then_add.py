"""Adding a constant before or after zero padding."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.pad(x + 1e-6, ((0, 0), (0, 1)))


def right(x: "f32[M, K]"):
    return np.pad(x, ((0, 0), (0, 1))) + 1e-6
