"""Compares the GPU's cost model with the kernels that `contest.py --out` measured, and fits it.

The figures are fitted once to each half of the cases, and judged on the other half. The table that
is printed for h100.toml is fitted to all."""

from __future__ import annotations

import argparse
import gzip
import json
import math
from pathlib import Path

import numpy as np
from scipy.optimize import least_squares

from tilewright.hardware.backend import load_target
from tilewright.hardware.gpu.cost_model import Work, time_us, work_of
from tilewright.hardware.gpu.launches import launches
from tilewright.hardware.gpu.target import Fitted
from tilewright.hardware.ir.serialize import load_kernel

TARGET = load_target("h100")
_PULL = 0.3  # towards the figures as they are, for those that the samples say little about
Sample = tuple[list[Work], float]
Stages = dict[tuple[str, str], list[Sample]]  # by case and tensors: kernels that compute the same


def read(files: list[Path]) -> Stages:
    stages: Stages = {}
    for file in files:
        for name, row in json.loads(gzip.decompress(file.read_bytes())).items():
            distinct = {json.dumps(kernel): time for kernel, time in row.get("samples", ())}
            for text, time in distinct.items():
                kernel = load_kernel(json.loads(text))
                works = [work_of(launch, TARGET) for launch in launches(kernel.body)]
                if math.isfinite(time + estimated(works, TARGET.file.fitted)):
                    stages.setdefault((name, str(kernel.arguments)), []).append((works, time))
    return stages


def estimated(works: list[Work], fitted: Fitted) -> float:
    return sum(time_us(work, TARGET, fitted) for work in works)


def errors(stages: Stages, fitted: Fitted) -> np.ndarray:
    return np.log([estimated(w, fitted) / time for some in stages.values() for w, time in some])


def fit(stages: Stages) -> Fitted:
    names, values = zip(*TARGET.file.fitted, strict=True)
    start = np.log(values)

    def made(point: np.ndarray) -> Fitted:
        return Fitted(**dict(zip(names, np.exp(point).tolist(), strict=True)))

    def residuals(point: np.ndarray) -> np.ndarray:
        return np.concatenate([errors(stages, made(point)), _PULL * (point - start)])

    most = [1e-9 if name.endswith("share") else np.inf for name in names]  # no peak is passed
    found = least_squares(
        residuals, start, bounds=(-np.inf, most), loss="soft_l1", f_scale=0.1, max_nfev=30
    )
    return made(found.x)


def judge(title: str, parts: list[tuple[Stages, Fitted]]) -> None:
    off = np.abs(np.concatenate([errors(*part) for part in parts]))
    lost = [
        min(some, key=lambda sample: estimated(sample[0], fitted))[1]
        / min(time for _, time in some)
        for stages, fitted in parts
        for some in stages.values()
    ]
    median, tenth = np.expm1(np.quantile(off, [0.5, 0.9]))
    print(
        f"| {title} | {len(off)} | {median:.0%} | {tenth:.0%} | {np.exp(np.log(lost).mean()):.2f} |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="+", type=Path)
    stages = read(parser.parse_args().files)
    cases = sorted({name for name, _ in stages})
    halves = [{k: some for k, some in stages.items() if k[0] in cases[n::2]} for n in (0, 1)]
    print("| Figures | Kernels | Median error | 90th percentile | Its choice over the fastest |")
    print("|---|--:|--:|--:|--:|")
    judge("As they are", [(stages, TARGET.file.fitted)])
    judge("Fitted to the other half", [(halves[n], fit(halves[1 - n])) for n in (0, 1)])
    judge("Fitted to all", [(stages, fitted := fit(stages))])
    print(
        "", "[fitted]", *(f"{name} = {float(f'{value:.3g}'):g}" for name, value in fitted), sep="\n"
    )


if __name__ == "__main__":
    main()
