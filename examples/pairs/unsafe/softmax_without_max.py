"""Softmax without the maximum overflows for logits near 100."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    e = np.exp(x - np.max(x, axis=1, keepdims=True))
    return e / np.sum(e, axis=1, keepdims=True)


def right(x: "f32[M, K]"):
    e = np.exp(x)
    return e / np.sum(e, axis=1, keepdims=True)
