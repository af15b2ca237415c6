"""A non-negative row scale and a row shift move out of a maximum."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]", c: "f32[M]", b: "f32[M]"):
    return np.max(x * np.abs(c)[:, None] + b[:, None], axis=1)


def right(x: "f32[M, K]", c: "f32[M]", b: "f32[M]"):
    return np.abs(c) * np.max(x, axis=1) + b
