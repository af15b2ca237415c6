"""Optimizes seeded random programs that are hard in floats, and runs the winners on hard data.
Every element must be within a multiple of the source's own rounding bound."""

from __future__ import annotations

import argparse
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import_module("tilewright")  # or tests/tilewright/ would be taken for it
sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
programs, MULTIPLE = (
    import_module("support.hard_programs"),
    import_module("support.rounding_bounds").MULTIPLE,
)


def attempt(seed: int, target: str, **policy: Any) -> Any:
    """The outcome, or why there is none."""
    warnings.simplefilter("ignore", RuntimeWarning)  # of a chip's valid ranges
    try:
        return programs.judged(seed, target, **policy)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:500]}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="1000", help="how many, or a range such as 100:160")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--targets", nargs="+", default=["cpu", "trn1"])
    parser.add_argument("--strategy", default="profile", choices=["profile", "heuristic"])
    parser.add_argument("--budget", type=float, default=2, help="seconds for each program")
    options = parser.parse_args()
    seeds, rows, failed = range(*map(int, options.seeds.split(":"))), [], False
    policy = {"strategy": options.strategy, "budget": options.budget}
    for target in options.targets:
        right = []
        with ProcessPoolExecutor(options.jobs) as pool:
            outcomes = pool.map(partial(attempt, target=target, **policy), seeds)
            for seed, outcome in zip(seeds, outcomes, strict=True):
                if isinstance(outcome, str) or outcome.worst > MULTIPLE:
                    source, failed = programs.hard_program(seed).source, True
                    print(f"seed {seed} on {target}: {outcome}\n{source}", flush=True)
                else:
                    right.append(outcome)
        rewritten, elements = (sum(getattr(o, n) for o in right) for n in ("rewritten", "elements"))
        worst = max((outcome.worst for outcome in right), default=0)
        counts = f"{len(right):,} of {len(seeds):,} | {rewritten} | {elements:,}"
        rows.append(f"| `{target}` | {counts} | {worst:.2f} |")
    print(f"| Target | Within {MULTIPLE} bounds | Rewritten | Elements judged | Worst, in bounds |")
    print("|---|--:|--:|--:|--:|", *rows, sep="\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
