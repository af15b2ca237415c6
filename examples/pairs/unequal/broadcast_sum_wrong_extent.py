"""An invariant term multiplied by the length of the wrong axis."""

import numpy as np

M, K = 96, 97


def left(x: "f32[M, K]", b: "f32[M]"):
    return np.sum(x + b[:, None], axis=1)


def right(x: "f32[M, K]", b: "f32[M]"):
    return np.sum(x, axis=1) + b * x.shape[0]
