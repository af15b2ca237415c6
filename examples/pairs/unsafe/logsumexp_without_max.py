"""Log-sum-exp without the maximum underflows for very negative rows."""

import numpy as np

M, K = 64, 96


def left(x: "f32[M, K]"):
    m = np.max(x, axis=1)
    return m + np.log(np.sum(np.exp(x - m[:, None]), axis=1))


def right(x: "f32[M, K]"):
    return np.log(np.sum(np.exp(x), axis=1))
