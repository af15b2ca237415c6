"""Two softmax denominators merged without rescaling the first, where the second rarely wins."""

import numpy as np

M, K, L = 64, 96, 40


def left(x: "f32[M, K]", y: "f32[M, L]"):
    s = np.concatenate([x, y - 20.0], axis=1)
    return np.sum(np.exp(s - np.max(s, axis=1, keepdims=True)), axis=1)


def right(x: "f32[M, K]", y: "f32[M, L]"):
    m1 = np.max(x, axis=1, keepdims=True)
    m2 = np.maximum(m1, np.max(y - 20.0, axis=1, keepdims=True))
    return np.sum(np.exp(x - m1), axis=1) + np.sum(np.exp(y - 20.0 - m2), axis=1)
