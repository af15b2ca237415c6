"""Row sums against column sums of a square matrix."""

import numpy as np

N = 80


def left(x: "f32[N, N]"):
    return np.sum(x, axis=0)


def right(x: "f32[N, N]"):
    return np.sum(x, axis=1)
