"""Two pads and a slice merge into one pad."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.pad(np.pad(x, ((1, 0), (2, 1))), ((0, 2), (1, 3)))[1:, 2:]


def right(x: "f32[M, K]"):
    return np.pad(x, ((0, 2), (1, 4)))
