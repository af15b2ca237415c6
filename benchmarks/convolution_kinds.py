"""Runs every kind of convolution, and its gradients, as proved kernels at seeded awkward sizes.

Each is compared with torch, or with a loop over torch's operators where it has no such kind."""

from __future__ import annotations

import argparse
import itertools
import sys
import tempfile
import time
from collections import Counter
from importlib import import_module
from pathlib import Path

import tilewright

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
cases = import_module("support.convolution_cases")
TOLERANCE = 1e-4  # of a result's largest element; tensors are float32


def attempt(kind: str, seed: int, gradients: bool, options: argparse.Namespace) -> tuple[str, str]:
    """The verdict, and what led to it."""
    source, arguments, expected = cases.case(kind, seed, options.most).example(gradients)
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "case.py")).write_text(source)
        policy = {
            "strategy": options.strategy,
            "budget": options.budget,
            "threads": options.threads,
        }
        try:
            result = tilewright.optimize(path, target=options.target, cache=False, **policy)
            found = result(**arguments)
        except Exception as error:
            return "FAILED", f"{type(error).__name__}: {str(error)[:400]}\n{source}"
    worst, report = cases.largest_error(found if gradients else [found], expected), result.report
    detail = f"error {worst:.0e}, {report['verdict']}"
    if "kernels" in report:
        detail += f", {len(report['kernels'])} kernels, {len(report['host_ops'])} host steps"
        detail += "".join(f"\n    split: {entry['reason']}" for entry in report["split"])
    return ("right", detail) if worst < TOLERANCE else ("WRONG", f"{detail}\n{source}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help=f"among {', '.join(cases.KINDS)}; all if none")
    parser.add_argument("--target", default="trn1")
    parser.add_argument("--seeds", default="4", help="how many, or a range such as 10:20")
    parser.add_argument("--most", type=int, default=13, help="channels in a group, and image side")
    parser.add_argument("--strategy", default="heuristic", choices=["profile", "heuristic"])
    parser.add_argument("--budget", type=float, default=10, help="seconds for each program")
    parser.add_argument("--threads", type=int, help="on cpu; all cores if not given")
    options = parser.parse_args()
    if unknown := sorted({*options.kinds} - {*cases.KINDS}):
        parser.error(f"there is no kind {unknown[0]}")
    seeds, verdicts = range(*map(int, options.seeds.split(":"))), Counter[str]()
    for seed, kind, gradients in itertools.product(seeds, options.kinds or cases.KINDS, (0, 1)):
        started = time.monotonic()
        verdict, detail = attempt(kind, seed, bool(gradients), options)
        seconds = time.monotonic() - started
        verdicts[verdict] += 1
        name = f"{kind} {'gradients' if gradients else 'forward'}"
        print(f"{name:22} seed {seed:<3} {verdict:6} {seconds:3.0f} s, {detail}", flush=True)
    print(f"{verdicts['right']} of {verdicts.total()} are right on {options.target}.")
    sys.exit(verdicts["right"] < verdicts.total())


if __name__ == "__main__":
    main()
