"""Optimizes the examples with one mechanism switched off at a time, and prints what is lost."""

from __future__ import annotations

import argparse
import statistics

from suite import EXAMPLES, examples

from tilewright.hardware.backend import load_target
from tilewright.program.files import read_file
from tilewright.synthesis.context.context import Ablation
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.search import search

ABLATIONS = {
    "No rewrites": Ablation(rewrites=False),
    "No fusion": Ablation(fusion=False),
    "No fused instructions": Ablation(fused_instructions=False),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="examples to run; all by default")
    parser.add_argument("--target", default="trn1")
    parser.add_argument("--strategy", default="profile", choices=["profile", "heuristic"])
    options = parser.parse_args()
    target, policy = load_target(options.target), Policy(options.strategy)
    print(f"| Program | Time (us) | {' | '.join(ABLATIONS)} |\n|---|--:|--:|--:|--:|")
    rows = []
    for name in options.names or examples():
        graph = read_file(EXAMPLES / f"{name}.py").graph
        whole, *others = (
            search(graph, target, policy, ablation=ablation).report["time_us"]
            for ablation in (None, *ABLATIONS.values())
        )
        rows.append([time / whole for time in others])
        print(f"| `{name}` | {whole:.0f} | {_ratios(rows[-1])} |", flush=True)
    means = [statistics.geometric_mean(column) for column in zip(*rows, strict=True)]
    print(f"| Geometric mean | | {_ratios(means)} |")
    print("\nTimes are simulated. Each ratio is to the time with nothing switched off.")


def _ratios(ratios: list[float]) -> str:
    return " | ".join(f"{ratio:.2f}x" for ratio in ratios)


if __name__ == "__main__":
    main()
