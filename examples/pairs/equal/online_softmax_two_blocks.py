"""Softmax times values from two blocks with their own maxima, then merged."""

import numpy as np

M, K, L, N = 64, 96, 40, 80


def left(x: "f32[M, K]", y: "f32[M, L]", u: "f32[K, N]", v: "f32[L, N]"):
    s = np.concatenate([x, y], axis=1)
    e = np.exp(s - np.max(s, axis=1, keepdims=True))
    return (e / np.sum(e, axis=1, keepdims=True)) @ np.concatenate([u, v], axis=0)


def right(x: "f32[M, K]", y: "f32[M, L]", u: "f32[K, N]", v: "f32[L, N]"):
    m1 = np.max(x, axis=1, keepdims=True)
    m2 = np.maximum(m1, np.max(y, axis=1, keepdims=True))
    e1 = np.exp(x - m1)
    e2 = np.exp(y - m2)
    fix = np.exp(m1 - m2)
    total = fix * np.sum(e1, axis=1, keepdims=True) + np.sum(e2, axis=1, keepdims=True)
    return (fix * (e1 @ u) + e2 @ v) / total
