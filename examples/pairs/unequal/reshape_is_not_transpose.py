"""A reshape to the transposed shape is not a transposition."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return x.T


def right(x: "f32[M, K]"):
    return np.reshape(x, (x.shape[1], x.shape[0]))
