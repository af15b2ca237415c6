"""One-pass variance cancels when the mean is large."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.mean((x - np.mean(x, axis=1, keepdims=True)) ** 2, axis=1)


def right(x: "f32[M, K]"):
    return np.mean(x * x, axis=1) - np.mean(x, axis=1) ** 2
