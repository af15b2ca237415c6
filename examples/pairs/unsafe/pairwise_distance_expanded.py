"""Expanded squared distances cancel for close points far from the origin."""

import numpy as np

M, N, D = 64, 80, 32


def left(x: "f32[M, D]", y: "f32[N, D]"):
    return np.sum(np.square(x[:, None, :] - y[None, :, :]), axis=2)


def right(x: "f32[M, D]", y: "f32[N, D]"):
    return np.sum(x * x, axis=1)[:, None] + np.sum(y * y, axis=1)[None, :] - 2.0 * (x @ y.T)
