"""The trace of a product against the elementwise inner product."""

import numpy as np

N = 80


def left(a: "f32[N, N]", b: "f32[N, N]"):
    return np.einsum("ij,ji->", a, b)


def right(a: "f32[N, N]", b: "f32[N, N]"):
    return np.einsum("ij,ij->", a, b)
