"""Attention with the scale moved onto the queries and the division done last."""

import numpy as np

M, L, N, D = 64, 40, 80, 32


def left(q: "f32[M, D]", k: "f32[L, D]", v: "f32[L, N]"):
    s = (q @ k.T) * 0.125
    e = np.exp(s - np.max(s, axis=-1, keepdims=True))
    return (e / np.sum(e, axis=-1, keepdims=True)) @ v


def right(q: "f32[M, D]", k: "f32[L, D]", v: "f32[L, N]"):
    s = (k @ (q * 0.125).T).T
    e = np.exp(s - np.max(s, axis=-1, keepdims=True))
    return (e @ v) / np.sum(e, axis=-1, keepdims=True)
