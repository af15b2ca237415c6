"""Optimizes seeded random programs. Each must get a proved kernel that gives NumPy's values.

Without a GPU, `--target h100` needs TRITON_INTERPRET=1."""

from __future__ import annotations

import argparse
import sys
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from importlib import import_module
from pathlib import Path

from tilewright.hardware.backend import backend_of, load_target
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.search import search

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
varied_program = import_module("support.random_programs").varied_program
assert_accurate = import_module("support.accuracy").assert_as_accurate_as_its_source


def attempt(seed: int, target_name: str, policy: Policy) -> tuple[str | None, list[str]]:
    """Why the program failed, if it did, and why any of its candidates did."""
    source, target = varied_program(seed), load_target(target_name)
    if backend_of(target).has_device:
        source = import_module("support.tritons").runnable(source)
    try:
        winner = search(read_source(source).graph, target, policy)
        assert_accurate(source, winner.kernel, target)
    except Exception as error:
        return f"{type(error).__name__}: {' '.join(str(error).split())[:300]}", []
    reasons = winner.report["search"]["dropped"]
    return None, [reason for reason in reasons if "met a bug" in reason or "not proved" in reason]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", default="500", help="how many, or a range such as 100:160")
    parser.add_argument("--jobs", type=int, default=1, help="processes")
    parser.add_argument("--target", default="trn1")
    parser.add_argument("--strategy", default="profile", choices=["profile", "heuristic"])
    parser.add_argument("--budget", type=float, default=3, help="seconds for each program")
    options = parser.parse_args()
    seeds = range(*map(int, options.seeds.split(":")))
    policy = Policy(options.strategy, options.budget)
    failures, skipped = 0, Counter[str]()
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(partial(attempt, target_name=options.target, policy=policy), seeds)
        for seed, (failure, reasons) in zip(seeds, outcomes, strict=True):
            skipped.update(f"seed {seed}: {reason}" for reason in reasons)
            if failure:
                failures += 1
                print(f"seed {seed} failed: {failure}\n{varied_program(seed)}", flush=True)
    for line in skipped:
        print(f"a candidate was skipped, {line}")
    print(f"{len(seeds) - failures} of {len(seeds)} got a proved kernel that matches NumPy.")
    sys.exit(bool(failures))


if __name__ == "__main__":
    main()
