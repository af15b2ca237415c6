"""The logistic function written with tanh."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return 1.0 / (1.0 + np.exp(-x))


def right(x: "f32[M, K]"):
    return 0.5 + 0.5 * np.tanh(0.5 * x)
