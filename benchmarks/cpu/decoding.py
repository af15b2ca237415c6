"""Tokens a second of a Hugging Face decoder: eager, Inductor and Tilewright, taking turns.

Each has a process of its own, so that its resident memory is its own."""

from __future__ import annotations

import argparse
import statistics
import time
from pathlib import Path
from typing import Any

import numpy as np
from turn_taking import process

WARMING, PROMPT = (9, 21), 14  # lengths of prompts
SIDES: dict[str, dict[str, Any] | None] = {
    "eager": None,
    "inductor": {"backend": "inductor"},
    "tilewright": {"backend": "tilewright", "options": {"freeze": True, "budget": 60}},
}
_loaded: dict[str, Any] = {}


def load(name: str, side: str, cache: str, tokens: int) -> int:
    """Gives the bytes of the weights, each of which a token reads once."""
    import torch
    import transformers

    model = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32).eval()
    if settings := SIDES[side]:
        model.forward = torch.compile(model.forward, **settings)
    _loaded.update(model=model, cache=cache)
    for length in WARMING:
        generated(length, tokens)
    return sum(weight.nbytes for weight in model.parameters())


def generated(length: int, count: int) -> tuple[list[int], float]:
    import torch

    prompt = torch.from_numpy(np.random.default_rng(length).integers(100, 9000, (1, length)))
    settings = {"max_new_tokens": count, "min_new_tokens": count, "do_sample": False}
    began = time.perf_counter()
    tokens = _loaded["model"].generate(prompt, cache_implementation=_loaded["cache"], **settings)
    return tokens[0].tolist(), time.perf_counter() - began


def resident_mb() -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmRSS")) * 1024 / 1e6


def bytes_per_second() -> float:
    """The best of our probe's patterns, on more memory than the caches hold."""
    from tilewright.hardware.backend import load_target
    from tilewright.hardware.cpu.peaks import peaks_of

    return peaks_of(load_target("cpu"), again=True).bandwidths[-1] * 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--cache", default="dynamic", choices=["dynamic", "static"])
    parser.add_argument("--tokens", type=int, default=48)
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()
    workers, runs = {side: process() for side in SIDES}, {side: [] for side in SIDES}
    for side, worker in workers.items():
        size = worker.submit(load, options.model, side, options.cache, options.tokens).result()
    for _ in range(options.rounds):
        for side, worker in workers.items():
            runs[side].append(worker.submit(generated, PROMPT, options.tokens).result())
    memory = {side: worker.submit(resident_mb).result() for side, worker in workers.items()}
    bandwidth = bytes_per_second()
    speeds = {s: options.tokens / statistics.median(t for _, t in r) for s, r in runs.items()}
    print(f"Weights: {size / 1e6:.0f} MB. Memory: {bandwidth / 1e9:.0f} GB/s, measured.\n")
    print("| | Tokens a second | Over eager | Share of the bandwidth | Resident (MB) | Tokens |")
    print("|---|--:|--:|--:|--:|---|")
    for side, speed in speeds.items():
        same = "eager's" if runs[side][0][0] == runs["eager"][0][0] else "OTHERS"
        figures = f"{speed:.1f} | {speed / speeds['eager']:.2f} | {speed * size / bandwidth:.0%}"
        print(f"| {side} | {figures} | {memory[side]:.0f} | {same} |")


if __name__ == "__main__":
    main()
