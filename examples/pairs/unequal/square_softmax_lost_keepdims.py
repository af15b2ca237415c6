"""A softmax denominator broadcast along the wrong axis of a square matrix."""

import numpy as np

N = 80


def left(x: "f32[N, N]"):
    e = np.exp(x)
    return e / np.sum(e, axis=1, keepdims=True)


def right(x: "f32[N, N]"):
    e = np.exp(x)
    return e / np.sum(e, axis=1)
