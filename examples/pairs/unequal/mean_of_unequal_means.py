"""The mean of two means over parts that differ in length by one."""

import numpy as np

M, K, L = 8, 4096, 4097


def left(x: "f32[M, K]", y: "f32[M, L]"):
    return np.mean(np.concatenate([x, y], axis=1), axis=1)


def right(x: "f32[M, K]", y: "f32[M, L]"):
    return 0.5 * (np.mean(x, axis=1) + np.mean(y, axis=1))
