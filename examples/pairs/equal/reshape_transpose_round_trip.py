"""Merging two axes, transposing and splitting them again is one transposition."""

import numpy as np

B, M, K = 6, 64, 96


def left(x: "f32[B, M, K]"):
    b = x.shape[0]
    m = x.shape[1]
    k = x.shape[2]
    return np.reshape(np.reshape(x, (b * m, k)).T, (k, b, m))


def right(x: "f32[B, M, K]"):
    return np.transpose(x, (2, 0, 1))
