"""The Winograd F(2,3) tile against direct convolution, summed over channels."""

import numpy as np

M, K = 64, 96


def left(d: "f32[M, K, 4]", g: "f32[K, 3]"):
    y0 = np.sum(d[:, :, 0:3] * g, axis=(1, 2))
    y1 = np.sum(d[:, :, 1:4] * g, axis=(1, 2))
    return np.concatenate([y0[:, None], y1[:, None]], axis=1)


def right(d: "f32[M, K, 4]", g: "f32[K, 3]"):
    m1 = (d[:, :, 0] - d[:, :, 2]) @ g[:, 0:1]
    m2 = (d[:, :, 1] + d[:, :, 2]) @ ((g[:, 0:1] + g[:, 1:2] + g[:, 2:3]) * 0.5)
    m3 = (d[:, :, 2] - d[:, :, 1]) @ ((g[:, 0:1] - g[:, 1:2] + g[:, 2:3]) * 0.5)
    m4 = (d[:, :, 1] - d[:, :, 3]) @ g[:, 2:3]
    return np.concatenate([m1 + m2 + m3, m2 - m3 - m4], axis=1)
