"""Times our kernels, torch eager and `torch.compile` with max-autotune on this machine's GPU.

First all are searched and compiled, in several processes that take turns on the GPU. Then one
process checks each against float64 and times them side by side, from a cold cache. Each is replayed
from a CUDA graph, so no time includes Python."""

from __future__ import annotations

import argparse
import gzip
import json
import multiprocessing
import os
import statistics
import sys
import tempfile
import time
from contextlib import nullcontext
from functools import partial, wraps
from pathlib import Path

import torch
from cases import CASES, FEW_TOKENS, SUITE

import tilewright
from tilewright.hardware.gpu.runtime.stopwatch import cold_times_us
from tilewright.hardware.ir.serialize import dump_kernel
from tilewright.hardware.measure.lock import turn_to_time
from tilewright.program.ir.dtypes import DType
from tilewright.synthesis.schedulers.gpu import autotune

_ROUNDS = 25
_WORST_ERROR = 1.5  # times that of eager, beside a rounding of the result


def optimized(name: str, budget: float | None) -> tilewright.Result:
    case = CASES[name]
    return tilewright.optimize(case.program, target="cuda", inputs=case.inputs, budget=budget)


def arguments(result: tilewright.Result) -> list[torch.Tensor]:
    torch.manual_seed(0)
    nodes = result.report["graph"]["before"]["nodes"]
    inputs = sorted((node for node in nodes if "argument" in node), key=lambda n: n["argument"])
    dtypes = (getattr(torch, DType(node["dtype"]).numpy_name) for node in inputs)
    return [
        (0.5 * torch.randn(n["shape"], device="cuda")).to(d)
        for n, d in zip(inputs, dtypes, strict=True)
    ]


def compiled(name: str) -> list:
    """The benchmark's own graph takes the place of the mode's, and spares its copies of inputs."""
    torch.compiler.reset()
    mode = "max-autotune-no-cudagraphs"
    return [torch.compile(form, mode=mode, dynamic=False) for form in CASES[name].forms]


def take_turns(samples: list) -> None:
    """Inductor's tuning waits for the GPU as ours does. What ours measures is kept."""
    from torch._inductor import config
    from torch._inductor.runtime.benchmarking import benchmarker

    config.compile_threads, benchmark, times_us = 1, benchmarker.benchmark_gpu, autotune.times_us

    inside: list[None] = []

    @wraps(benchmark)
    def in_turn(*given, **named):
        with nullcontext() if inside else turn_to_time():  # what it times may tune in its turn
            inside.append(None)
            try:
                return benchmark(*given, **named)
            finally:
                inside.pop()

    def kept(kernels, *rest):
        times = times_us(kernels, *rest)
        samples.extend(zip(map(dump_kernel, kernels), times, strict=True))
        return times

    benchmarker.benchmark_gpu, autotune.times_us = in_turn, kept


_samples: list = []


def prepare(name: str, options: argparse.Namespace) -> dict:
    _samples.clear()
    began, result = time.monotonic(), optimized(name, options.budget)
    row = {"search_s": time.monotonic() - began, "report": result.report, "source": result.source}
    with turn_to_time():
        given = arguments(result)
    result(*given)
    if options.compile:
        began = time.monotonic()
        for form in compiled(name):
            form(*given)
        row["compile_s"] = time.monotonic() - began
    return row | {"samples": [*_samples]}


def attempt(step, options: argparse.Namespace, name: str) -> dict:
    try:
        return step(name, options)
    except Exception as error:
        return {"error": f"{type(error).__name__}: {str(error)[:300]}"}


def error_of(found, exact) -> float:
    pairs = zip(*(r if isinstance(r, tuple) else (r,) for r in (found, exact)), strict=True)
    return max(float((a.double() - b).norm() / b.norm()) for a, b in pairs)


def timed(name: str, options: argparse.Namespace) -> dict:
    result, forms = optimized(name, options.budget), CASES[name].forms
    entries = [("ours", result), *(("eager", form) for form in forms)]
    entries += [("compile", form) for form in compiled(name)] if options.compile else []
    given = arguments(result)
    exact = forms[0](*(tensor.double() for tensor in given))
    errors = {who: error_of(call(*given), exact) for who, call in entries}
    ours, eager = errors["ours"], errors["eager"]
    if not ours <= _WORST_ERROR * eager + torch.finfo(given[0].dtype).eps:
        return {"error": f"its relative error is {ours:.2g}, and eager's {eager:.2g}"}
    with turn_to_time():
        times = cold_times_us([partial(call, *given) for _, call in entries], _ROUNDS)
    slowest_first = sorted(zip(times, (who for who, _ in entries), strict=True), reverse=True)
    best = {who: time_us for time_us, who in slowest_first}
    return {"times_us": best, "errors": errors, "ratio": min(times[1:]) / times[0]}


def show(name: str, row: dict) -> None:
    if "error" in row:
        return print(f"| {name} | {row['error']} |", flush=True)
    times = (
        f"{row['times_us'].get(who, float('nan')):.1f}" for who in ("ours", "eager", "compile")
    )
    print(
        f"| {name} | {' | '.join(times)} | {row['ratio']:.2f} | {row['search_s']:.0f} |", flush=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="all by default")
    parser.add_argument("--budget", type=float, help="seconds for each search")
    parser.add_argument("--jobs", type=int, default=max((os.cpu_count() or 1) // 4, 1))
    parser.add_argument("--patience", type=float, default=3600, help="seconds to prepare all")
    parser.add_argument("--no-compile", dest="compile", action="store_false", help="only eager")
    parser.add_argument("--out", type=Path, help="a .json.gz file of all, for calibration.py")
    options = parser.parse_args()
    if unknown := sorted({*options.names} - {*CASES}):
        parser.error(f"there is no {', '.join(unknown)}; choose from {', '.join(CASES)}")
    if not torch.cuda.is_available():
        parser.error("it needs a GPU, and a CUDA build of torch")
    names, rows = options.names or [*CASES], {}

    def save() -> None:
        if options.out:
            options.out.write_bytes(gzip.compress(json.dumps(rows).encode(), 1))

    with tempfile.TemporaryDirectory() as home:
        os.environ["TILEWRIGHT_HOME"], context = home, multiprocessing.get_context("spawn")
        with context.Pool(options.jobs, _start) as pool:
            begun = {name: pool.apply_async(attempt, (prepare, options, name)) for name in names}
            deadline = time.monotonic() + options.patience
            for name, row in begun.items():
                row.wait(max(deadline - time.monotonic(), 0))
                rows[name] = row.get() if row.ready() else {"error": "it was not ready in time"}
                print(name, rows[name].get("error", "is ready"), file=sys.stderr, flush=True)
                save()
        print(f"Measured on {torch.cuda.get_device_name()}, with torch {torch.__version__}.")
        print("| Case | Ours, us | Eager, us | Compiled, us | Over the faster | Search, s |")
        print("|---|--:|--:|--:|--:|--:|")
        for name, row in rows.items():
            row |= {} if "error" in row else attempt(timed, options, name)
            show(name, row)
        save()
    for title, some in (("All", CASES), ("The suite", SUITE), ("Few tokens", FEW_TOKENS)):
        if ratios := [
            row["ratio"] for name, row in rows.items() if name in some and "ratio" in row
        ]:
            mean = statistics.geometric_mean(ratios)
            print(f"{title}: {mean:.2f} (geometric mean), {min(ratios):.2f} at worst")
    sys.exit(any("error" in row for row in rows.values()))


def _start() -> None:
    take_turns(_samples)


if __name__ == "__main__":
    main()
