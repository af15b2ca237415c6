"""A mask added as -1e4 against a select."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]", keep: "f32[M, K]"):
    return np.max(np.where(keep > 0.0, x, -1e4), axis=1)


def right(x: "f32[M, K]", keep: "f32[M, K]"):
    return np.max(x + np.where(keep > 0.0, 0.0, -1e4), axis=1)
