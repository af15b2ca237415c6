"""A reduction over the first tile of 128 when one column is left over."""

import numpy as np

M, K = 2, 129


def left(x: "f32[M, K]"):
    return np.max(x, axis=1)


def right(x: "f32[M, K]"):
    return np.max(x[:, :128], axis=1)
