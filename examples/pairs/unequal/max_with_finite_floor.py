"""A running maximum started from -1e9 instead of minus infinity."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.max(x, axis=1)


def right(x: "f32[M, K]"):
    return np.maximum(np.max(x, axis=1), -1e9)
