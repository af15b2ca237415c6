"""A maximum that skips only the last of many columns."""

import numpy as np

M, K = 2, 65536


def left(x: "f32[M, K]"):
    return np.max(x, axis=1)


def right(x: "f32[M, K]"):
    return np.max(x[:, :-1], axis=1)
