"""An exponential of a difference split into a ratio gives NaN when both are large."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]", y: "f32[M, K]"):
    return np.exp(x - y)


def right(x: "f32[M, K]", y: "f32[M, K]"):
    return np.exp(x) / np.exp(y)
