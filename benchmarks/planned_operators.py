"""Runs the node cases of the `onnx` package as saved plans, with their kernels on the simulator
or the processor.

    python benchmarks/planned_operators.py [PATTERN] [--each N]

Exits with 1 if any case gives a wrong value."""

import argparse
import re
import sys
from collections import Counter
from functools import partial
from pathlib import Path

from tilewright.api.models import local_pool

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.onnx_cases import STATUSES, check, collect
from support.onnx_plans import on_plan


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="of the names of the cases to run")
    parser.add_argument("--each", type=int, help="the most cases for one operator")
    parser.add_argument("--target", default="trn1")
    options = parser.parse_args()
    totals, reasons, taken = Counter(), Counter(), Counter()
    with local_pool(options.target, cache=True) as pool:
        for case in (case for case in collect() if re.search(options.pattern, case.name)):
            taken[kinds := frozenset(node.op_type for node in case.model.graph.node)] += 1
            if options.each and taken[kinds] > options.each:
                continue
            outcome = check(case, partial(on_plan, pool, reports=(reports := [])))
            totals[outcome.status] += 1
            reasons.update({op["reason"] for report in reports for op in report["host_ops"]})
            if outcome.status == "wrong":
                print(f"WRONG {case.name}: {' '.join(outcome.detail.split())[:300]}", flush=True)
    for reason, count in reasons.most_common():
        print(f"{count:5} on the host: {reason}")
    print(f"{totals.total()} cases: {', '.join(f'{totals[s]} {s}' for s in STATUSES)}")
    return int(totals["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
