"""Holds extrapolated times against full simulation on winners, and times the clock itself."""

from __future__ import annotations

import argparse
import math
import sys
import time
from pathlib import Path

from tilewright.hardware.accelerator.simulator.events import profile
from tilewright.hardware.backend import load_target
from tilewright.hardware.ir.kernel import Body
from tilewright.hardware.target import Target
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.search import search

EXAMPLES = Path(__file__).parents[1] / "examples"
WORST_ERROR, LONGEST_SECONDS = 0.02, 1.0
# At their own sizes the examples are too short to be extrapolated.
ENLARGED = {
    "matmul": {"M": 8192, "K": 8192, "N": 8192},
    "ragged_matmul": {"M": 9001, "K": 7003, "N": 6007},
    "linear_relu": {"M": 16384, "K": 4096, "N": 8192},
    "rmsnorm_matmul": {"M": 16384, "K": 4096, "N": 4096},
    "softmax": {"M": 2_000_000, "N": 2048},
    "attention": {"H": 32},
}


def winner(name: str, dims: dict[str, int], target: Target, budget: float) -> Body:
    graph = read_source((EXAMPLES / f"{name}.py").read_text(), dims=dims).graph
    return search(graph, target, Policy(budget=budget)).kernel.body


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="examples to run; six long ones by default")
    parser.add_argument("--target", default="trn1")
    parser.add_argument("--budget", type=float, default=5, help="seconds for each search")
    options = parser.parse_args()
    target, worst = load_target(options.target), 0.0
    print("| Program | Sizes | Instructions | In full (us) | Extrapolated (us) | Error |")
    print("|---|---|--:|--:|--:|--:|")
    for name in options.names or ENLARGED:
        dims = ENLARGED.get(name, {})
        body = winner(name, dims, target, options.budget)
        full, brief = profile(body, target, math.inf), profile(body, target)
        error = brief.time_us / full.time_us - 1
        worst = max(worst, abs(error))
        sizes = " ".join(f"{dim}={size}" for dim, size in dims.items())
        times = f"{full.time_us:,.1f} | {brief.time_us:,.1f} | {error:+.2%}"
        print(f"| `{name}` | {sizes} | {full.instructions:,} | {times} |", flush=True)
    body = winner("matmul", dict.fromkeys("MKN", 16384), target, options.budget)
    start = time.perf_counter()
    cubed = profile(body, target)
    seconds = time.perf_counter() - start
    print(f"\nAll those times are simulated. Worst error {worst:.2%}.")
    print(f"Timing a 16384-cubed matmul ({cubed.instructions:,} instructions)", end=" ")
    print(f"took {seconds:.2f} s, measured.")
    return int(worst > WORST_ERROR or seconds >= LONGEST_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
