"""Causal linear attention from a running state, in two orders."""

import numpy as np

M, N, D = 64, 80, 32


def left(q: "f32[M, D]", k: "f32[M, D]", v: "f32[M, N]"):
    state = np.cumsum(k[:, :, None] * v[:, None, :], axis=0)
    return np.einsum("md,mdn->mn", q, state)


def right(q: "f32[M, D]", k: "f32[M, D]", v: "f32[M, N]"):
    state = np.cumsum(np.einsum("mn,md->nmd", v, k), axis=1)
    return np.sum(state * q[None, :, :], axis=2).T
