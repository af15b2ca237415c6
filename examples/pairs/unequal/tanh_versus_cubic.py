"""tanh of a scaled input against its cubic Taylor polynomial."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.tanh(0.01 * x)


def right(x: "f32[M, K]"):
    t = 0.01 * x
    return t - t**3 / 3.0
