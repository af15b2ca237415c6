"""Reversing the contracted axis of both operands changes nothing."""

import numpy as np

M, K, N = 64, 96, 80


def left(x: "f32[M, K]", w: "f32[K, N]"):
    return np.flip(x, axis=1) @ np.flip(w, axis=0)


def right(x: "f32[M, K]", w: "f32[K, N]"):
    return x @ w
