"""Zero padding adds exp(0) to a softmax denominator."""

import numpy as np

M, K = 4, 65536


def left(x: "f32[M, K]"):
    return np.sum(np.exp(np.pad(x, ((0, 0), (0, 1)))), axis=1)


def right(x: "f32[M, K]"):
    return np.sum(np.exp(x), axis=1)
