"""Holds our winners against the best published kernels, and against the calibration kernels."""

from __future__ import annotations

import sys
from typing import NamedTuple

from published_kernels import STATES, blocked_matmul, selective_scan, vector_sum

from tilewright.hardware.accelerator.simulator.events import profile
from tilewright.hardware.backend import load_target
from tilewright.hardware.ir.kernel import Kernel
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.dtypes import DType
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.search import search

MOST_OVER_MEASURED = 1.15
_HEAD = "import numpy as np\nfrom tilewright import ops\n"
_SILU = 'def f(x: "f32[4096, 7168]"): return x / (1 + np.exp(-x))'
_NORM = """def f(x: "f32[4096, 1024]", w: "f32[1024, 2048]"):
    return (x / np.sqrt(np.mean(x * x, axis=1, keepdims=True) + 1e-6)) @ w"""
_ATTENTION = """def f(q: "bf16[128, 4096]", k: "bf16[128, 4096]", v: "bf16[128, 4096]"):
    s = q.T @ k / np.sqrt(128)
    e = np.exp(s - s.max(axis=1, keepdims=True))
    return (e / e.sum(axis=1, keepdims=True)) @ v.T"""
_CUBE = 'def f(a: "bf16[2048, 2048]", b: "bf16[2048, 2048]"): return a @ b'
_SUM = 'def f(a: "f32[{0}]", b: "f32[{0}]"): return a + b'
_PRODUCT = 'def f(a: "{0}[8192, 4096]", b: "{0}[8192, 8192]"): return a.T @ b'
_SCAN = f"""D, S, L = 4096, {STATES}, {{0}}
def f(delta: "f32[D, L]", u: "f32[D, L]", a: "f32[D, S]", b: "f32[S, L]", c: "f32[S, L]"):
    decay = np.exp(delta[:, None, :] * a[:, :, None])
    return (ops.linear_scan(decay, (delta * u)[:, None, :] * b) * c).sum(axis=1)"""


class Rival(NamedTuple):
    """`theirs` is a time measured on the chip, in microseconds, or a kernel to simulate."""

    chip: str
    description: str
    source: str
    theirs: float | Kernel


RIVALS = [
    Rival("trn1", "SiLU, f32 4096 x 7168 (AccelOpt)", _SILU, 798),
    Rival("trn1", "RMSNorm and matmul, f32 4096 x 1024 x 2048 (AccelOpt)", _NORM, 1000),
    Rival("trn1", "Attention, bf16 4096 x 128 (Autocomp)", _ATTENTION, 293),
    Rival("trn2", "Matmul, bf16 2048 cubed (nki-autotune)", _CUBE, 244),
    *(
        Rival(chip, f"Sum of {size:,}", _SUM.format(size), kernel)
        for size, kernel in [(25_600, vector_sum(1, 200)), (256_000, vector_sum(2, 1000))]
        for chip in ("trn1", "trn2")
    ),
    Rival("trn1", "Blocked matmul, bf16", _PRODUCT.format("bf16"), blocked_matmul(DType.BF16)),
    Rival("trn2", "Blocked matmul, f32", _PRODUCT.format("f32"), blocked_matmul(DType.F32, 1024)),
    *(
        Rival("trn1", f"Selective scan, length {n}", _SCAN.format(n), selective_scan(n))
        for n in (512, 4096)
    ),
]


def main() -> None:
    print("| Chip | Program | Ours, simulated (us) | Theirs (us) | Ratio |\n|---|---|--:|--:|--:|")
    behind = 0
    for chip, description, source, theirs in RIVALS:
        target = load_target(chip)
        ours = search(read_source(_HEAD + source).graph, target, Policy()).report["time_us"]
        how, most = "measured", MOST_OVER_MEASURED
        if isinstance(theirs, Kernel):
            theirs, how, most = profile(theirs.body, target).time_us, "simulated", 1 + 1e-9
        behind += ours > most * theirs
        times = f"{ours:,.1f} | {theirs:,.1f} {how} | {ours / theirs:.3f}"
        print(f"| {chip} | {description} | {times} |", flush=True)
    sys.exit(behind > 0)


if __name__ == "__main__":
    main()
