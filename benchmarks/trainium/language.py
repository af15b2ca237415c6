"""The parts of a language model that look up, route or unpack, beside their floors."""

# ruff: noqa: F722, F821

import argparse
import statistics
import sys

import ml_dtypes
import numpy as np

import tilewright
from tilewright import ops

MOST_OVER_FLOOR = 1.5


def decoder_step(
    q: "bf16[8, 8, 4, 128]",
    k: "bf16[8, 8, 128]",
    v: "bf16[8, 8, 128]",
    keys: "bf16[8, 8, 2048, 128]",
    values: "bf16[8, 8, 2048, 128]",
    position: "i32[]",
):
    keys[:, :, position] = k
    values[:, :, position] = v
    scores = q @ keys.swapaxes(2, 3) / np.sqrt(128)
    scores = np.where(np.arange(2048) <= position, scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ values, keys, values


def experts(
    x: "bf16[4, 2048]",
    router: "bf16[2048, 64]",
    gate: "bf16[64, 2048, 1024]",
    up: "bf16[64, 2048, 1024]",
    down: "bf16[64, 1024, 2048]",
):
    best, chosen = ops.top_k(x @ router, 2)
    shares = np.exp(best - best.max(1, keepdims=True))
    g = np.einsum("td,tkdf->tkf", x, gate[chosen])
    hidden = g / (1 + np.exp(-g)) * np.einsum("td,tkdf->tkf", x, up[chosen])
    hidden = hidden * (shares / shares.sum(1, keepdims=True))[:, :, None]
    return np.einsum("tkf,tkfd->td", hidden, down[chosen])


def cross_entropy(logits: "f32[2048, 32000]", labels: "i32[2048]"):
    top = logits.max(1)
    total = np.log(np.exp(logits - top[:, None]).sum(1)) + top
    return (total - logits[np.arange(2048), labels]).mean()


def fp8_matmul(
    a: "f8e4m3[2048, 4096]", b: "f8e4m3[4096, 4096]", rows: "f32[2048, 1]", columns: "f32[4096]"
):
    return (a.astype(np.float32) @ b.astype(np.float32) * rows * columns).astype(ml_dtypes.bfloat16)


CASES = {f.__name__: f for f in (decoder_step, experts, cross_entropy, fp8_matmul)}
INPLACE = {"decoder_step": ["keys", "values"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"some of {', '.join(CASES)}; all by default")
    parser.add_argument("--target", default="trn2")
    options, ratios = parser.parse_args(), []
    print("| Program | Simulated (us) | Floor (us) | Over the floor | Host steps |")
    print("|---|--:|--:|--:|--:|")
    for name in options.names or CASES:
        inplace = INPLACE.get(name, [])
        result = tilewright.optimize(
            CASES[name], target=options.target, inplace=inplace, cache=False
        )
        time, floor = result.report["time_us"], result.report["floor_us"]
        ratios.append(time / floor)
        hosted = len(result.report.get("host_ops", []))
        print(f"| {name} | {time:.0f} | {floor:.0f} | {ratios[-1]:.2f} | {hosted} |", flush=True)
    print(f"\nGeometric mean: {(mean := statistics.geometric_mean(ratios)):.2f}")
    sys.exit(mean > MOST_OVER_FLOOR)


if __name__ == "__main__":
    main()
