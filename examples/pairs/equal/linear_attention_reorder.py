"""Normalised linear attention without the score matrix."""

import numpy as np

M, L, N, D = 64, 40, 80, 32


def left(q: "f32[M, D]", k: "f32[L, D]", v: "f32[L, N]"):
    s = np.exp(q) @ np.exp(k).T
    return (s / np.sum(s, axis=-1, keepdims=True)) @ v


def right(q: "f32[M, D]", k: "f32[L, D]", v: "f32[L, N]"):
    p = np.exp(q)
    f = np.exp(k)
    return (p @ (f.T @ v)) / (p @ np.sum(f, axis=0)[:, None])
