"""A scale of unknown sign moved out of a maximum."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]", c: "f32[M]"):
    return np.max(x * c[:, None], axis=1)


def right(x: "f32[M, K]", c: "f32[M]"):
    return c * np.max(x, axis=1)
