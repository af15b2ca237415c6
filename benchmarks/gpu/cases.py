"""The GPU benchmark's programs, each with the way that a torch user would write it."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.nn import functional as f
from torch.nn.attention import SDPBackend, sdpa_kernel

EXAMPLES = Path(__file__).parents[2] / "examples"
TOKENS = 1, 4, 16


class Case(NamedTuple):
    program: Any  # a file or a function
    in_torch: Callable[..., Any] | tuple[Callable[..., Any], ...]  # of several, the fastest counts
    inputs: dict[str, str] | None = None

    @property
    def forms(self) -> tuple[Callable[..., Any], ...]:
        return self.in_torch if isinstance(self.in_torch, tuple) else (self.in_torch,)


def _adam(p, g, m, v):
    m, v = 0.9 * m + 0.1 * g, 0.999 * v.abs() + 0.001 * g * g
    return p - 1e-3 * m / (v.sqrt() + 1e-8), m, v


def _attention(q, k, v):
    """Only tensors of four axes get the fused kernels."""
    return f.scaled_dot_product_attention(q[None], k[None], v[None])[0]


def _flash_attention(q, k, v):
    """It splits the keys among programs, which the default kernel does not."""
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.MATH]):
        return _attention(q, k, v)


def _plain_attention(q, k, v):
    return (q @ k.mT * q.shape[-1] ** -0.5).softmax(-1) @ v


_DECODING = _attention, _flash_attention, _plain_attention


def _rope(x, cos, sin):
    low, high = x.chunk(2, -1)
    return torch.cat([low * cos - high * sin, high * cos + low * sin], -1)


def _gated(x, gate, up):
    return f.silu(x @ gate) * (x @ up)


def _rms(x, g=None):
    return f.rms_norm(x, x.shape[-1:], g, 1e-6)


_SUITE = {
    "adam_step": _adam,
    "attention": _attention,
    "batched_matmul": torch.matmul,
    "bias_gelu": lambda x, b: f.gelu(x + b, approximate="tanh"),
    "column_sum": lambda x: x.sum(0),
    "conv_bias_relu": lambda x, w, b: f.conv2d(x, w, b, padding=1).relu(),
    "cumsum": lambda x: x.cumsum(-1),
    "decode_matmul": torch.matmul,
    "gated_mlp": _gated,
    "grouped_decode": _DECODING,
    "layernorm": lambda x, g, b: f.layer_norm(x, g.shape, g, b, 1e-5),
    "linear_relu": lambda x, w, b: f.linear(x, w, b).relu(),
    "lora": lambda x, w, a, b: x @ (w + a @ b),
    "matmul": torch.matmul,
    "matmul_chain": lambda a, b, c: (a @ b) @ c,
    "ragged_matmul": torch.matmul,
    "rmsnorm": _rms,
    "rmsnorm_matmul": lambda x, w: _rms(x) @ w,
    "rope": _rope,
    "silu_gate": lambda a, b: f.silu(a) * b,
    "softmax": lambda x: x.softmax(-1),
    "softmax_matmul": lambda x, v: x.softmax(-1) @ v,
    "transpose": lambda x: x.T.contiguous(),
    "transposed_matmul": lambda a, b: a.T @ b,
    "vocabulary_logsumexp": lambda x: x.logsumexp(-1, keepdim=True),
}


def normed_matmul(x, g, w):
    return (x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * g) @ w


def adapted(x, w, a, b):
    return x @ w + (x @ a) @ b


def _few_tokens(n: int) -> dict[str, Case]:
    """The kinds of program in the Mirage paper, at the sizes of a 7 or 8 billion model's layers.
    The decoding step is one of four shards: 2 heads of keys, each for 8 heads of queries."""
    x, square, cache = f"bf16[{n}, 4096]", "bf16[4096, 4096]", "bf16[2, 4096, 128]"
    low_rank = {"a": "bf16[4096, 16]", "b": "bf16[16, 4096]"}
    return {
        f"rmsnorm_matmul_{n}": Case(
            normed_matmul, lambda x, g, w: _rms(x, g) @ w, {"x": x, "g": "bf16[4096]", "w": square}
        ),
        f"gated_mlp_{n}": Case(
            EXAMPLES / "gated_mlp.py", _gated, {"x": x, "gate": square, "up": square}
        ),
        f"lora_{n}": Case(adapted, adapted, {"x": x, "w": square, **low_rank}),
        f"grouped_decode_{n}": Case(
            EXAMPLES / "grouped_decode.py",
            _DECODING,
            {"q": f"bf16[2, {8 * n}, 128]", "k": cache, "v": cache},
        ),
    }


SUITE = {name: Case(EXAMPLES / f"{name}.py", form) for name, form in _SUITE.items()}
FEW_TOKENS = {name: case for n in TOKENS for name, case in _few_tokens(n).items()}
CASES = SUITE | FEW_TOKENS
