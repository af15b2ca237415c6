"""The maximum of a concatenation is the larger of the two maxima."""

import numpy as np

M, K, L = 64, 96, 40


def left(x: "f32[M, K]", y: "f32[M, L]"):
    return np.max(np.concatenate([x, y], axis=1), axis=1)


def right(x: "f32[M, K]", y: "f32[M, L]"):
    return np.maximum(np.max(x, axis=1), np.max(y, axis=1))
