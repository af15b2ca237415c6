"""A maximum and a sum exchanged."""

import numpy as np

B, M, K = 6, 64, 96


def left(x: "f32[B, M, K]"):
    return np.max(np.sum(x, axis=2), axis=1)


def right(x: "f32[B, M, K]"):
    return np.sum(np.max(x, axis=1), axis=1)
