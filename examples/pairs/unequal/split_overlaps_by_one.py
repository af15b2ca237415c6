"""A split reduction that counts one column twice."""

import numpy as np

M, K = 2, 131072


def left(x: "f32[M, K]"):
    return np.sum(np.abs(x), axis=1)


def right(x: "f32[M, K]"):
    return np.sum(np.abs(x[:, :129]), axis=1) + np.sum(np.abs(x[:, 128:]), axis=1)
