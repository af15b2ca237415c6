"""Summing a broadcast axis multiplies by its length."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]", b: "f32[M]"):
    return np.sum(x + np.broadcast_to(b[:, None], x.shape), axis=1)


def right(x: "f32[M, K]", b: "f32[M]"):
    return np.sum(x, axis=1) + b * x.shape[1]
