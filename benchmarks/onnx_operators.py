"""Runs every node case of the `onnx` package, and counts those that pass, by operator.

    python benchmarks/onnx_operators.py [--plan] [--refusals]

Exits with 1 if any case gives a wrong value."""

import argparse
import re
import sys
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

import onnx

import tilewright  # noqa: F401  (first, or tests/tilewright/ would be taken for it)

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support.onnx_cases import STATUSES, check, collect
from support.onnx_nodes import on_interpreter, on_plan


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--refusals", action="store_true", help="count the reasons for refusals")
    parser.add_argument("--plan", action="store_true", help="run plans, not the interpreter")
    options = parser.parse_args()
    totals, reasons, operators = Counter(), Counter(), defaultdict(Counter)
    for case in collect():
        outcome, nodes = (
            check(case, on_plan if options.plan else on_interpreter),
            case.model.graph.node,
        )
        totals[outcome.status] += 1
        if len(nodes) == 1 and "_expanded" not in case.name:
            operators[nodes[0].op_type][outcome.status] += 1
        if outcome.status == "wrong":
            print(f"WRONG {case.name}: {' '.join(outcome.detail.split())[:300]}")
        if outcome.status == "refused":
            reasons[re.sub(r" ?\(?`[^`]*`[,)]?", "", outcome.detail.splitlines()[-1]).strip()] += 1
    kinds = defaultdict(list)
    for name, counts in sorted(operators.items()):
        kinds[min(counts, key=STATUSES.index)].append(name)
    for kind, names in sorted(kinds.items()):
        print(textwrap.fill(f"{kind} ({len(names)}): {', '.join(names)}", 100), end="\n\n")
    for reason, count in reasons.most_common() if options.refusals else ():
        print(f"{count:5} {reason}")
    counts = ", ".join(f"{totals[s]} {s}" for s in STATUSES)
    print(f"onnx {onnx.__version__}, {totals.total()} cases: {counts}")
    return int(totals["wrong"] > 0)


if __name__ == "__main__":
    sys.exit(main())
