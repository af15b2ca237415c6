"""The sums of the positive and negative parts add to the L1 norm."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.sum(np.maximum(x, 0.0), axis=1) - np.sum(np.minimum(x, 0.0), axis=1)


def right(x: "f32[M, K]"):
    return np.sum(np.abs(x), axis=1)
