"""The square root of a square loses the sign."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.sqrt(x * x)


def right(x: "f32[M, K]"):
    return x
