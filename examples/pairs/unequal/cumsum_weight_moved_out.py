"""A per-position weight moved out of a cumulative sum."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]", g: "f32[K]"):
    return np.cumsum(x * g, axis=1)


def right(x: "f32[M, K]", g: "f32[K]"):
    return np.cumsum(x, axis=1) * g
