"""A cumulative sum restarted after four columns, equal for sizes up to four."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    return np.cumsum(x, axis=1)


def right(x: "f32[M, K]"):
    return np.concatenate([np.cumsum(x[:, :4], axis=1), np.cumsum(x[:, 4:], axis=1)], axis=1)
