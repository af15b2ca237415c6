"""Verifies the pairs of examples/pairs, and prints the verdicts and times of each kind."""

from __future__ import annotations

import argparse
import statistics
from collections import Counter
from pathlib import Path

import tilewright

PAIRS = Path(__file__).parents[1] / "examples" / "pairs"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, default=PAIRS, help="a folder for each kind"
    )
    kinds = sorted(path for path in parser.parse_args().folder.iterdir() if path.is_dir())
    print("| Pairs | Proved | Refuted | Unknown | Float-safe | Median (s) | Longest (s) |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for kind in kinds:
        if found := [tilewright.verify(path) for path in sorted(kind.glob("*.py"))]:
            verdicts, seconds = Counter(one.verdict for one in found), [o.seconds for o in found]
            counts = " | ".join(str(verdicts[name]) for name in ("proved", "refuted", "unknown"))
            safe = sum(one.float_safe for one in found)
            times = f"{statistics.median(seconds):.2f} | {max(seconds):.2f}"
            print(f"| `{kind.name}` | {counts} | {safe} | {times} |", flush=True)
    print("\nTimes are measured, and include starting Z3 and the floating-point gate.")


if __name__ == "__main__":
    main()
