"""A sum reused inside a sum over the same axis."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.sum(x * np.sum(x, axis=1, keepdims=True), axis=1)


def right(x: "f32[M, K]"):
    return np.sum(x * x, axis=1) * x.shape[1]
