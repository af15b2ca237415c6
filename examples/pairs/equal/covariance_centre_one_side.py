"""A covariance needs only one side centred."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]", y: "f32[M, K]"):
    return np.sum(
        (x - np.mean(x, axis=-1, keepdims=True)) * (y - np.mean(y, axis=-1, keepdims=True)), axis=-1
    )


def right(x: "f32[M, K]", y: "f32[M, K]"):
    return np.sum((x - np.mean(x, axis=-1, keepdims=True)) * y, axis=-1)
