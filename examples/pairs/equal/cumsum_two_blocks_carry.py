"""A cumulative sum in two blocks with a carry."""

import numpy as np

M, K, L = 64, 96, 40


def left(x: "f32[M, K]", y: "f32[M, L]"):
    return np.cumsum(np.concatenate([x, y], axis=1), axis=1)


def right(x: "f32[M, K]", y: "f32[M, L]"):
    head = np.cumsum(x, axis=1)
    return np.concatenate([head, np.cumsum(y, axis=1) + head[:, -1:]], axis=1)
