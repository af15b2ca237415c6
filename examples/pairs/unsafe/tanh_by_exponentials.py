"""tanh as a ratio of exponentials gives NaN above 45."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.tanh(x)


def right(x: "f32[M, K]"):
    e = np.exp(2.0 * x)
    return (e - 1.0) / (e + 1.0)
