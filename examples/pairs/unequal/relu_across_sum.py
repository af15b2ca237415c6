"""ReLU moved across a sum, which holds for positive inputs only."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.sum(np.maximum(x, 0.0), axis=1)


def right(x: "f32[M, K]"):
    return np.maximum(np.sum(x, axis=1), 0.0)
