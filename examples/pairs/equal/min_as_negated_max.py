"""A minimum is the negated maximum of the negation."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.min(x, axis=0)


def right(x: "f32[M, K]"):
    return -np.max(-x, axis=0)
