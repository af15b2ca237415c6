"""Times whole `tilewright optimize` commands on an empty cache, and finds their peak memory."""

from __future__ import annotations

import argparse
import ast
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from suite import EXAMPLES, examples

LONG = """import numpy as np
def long_program(x: "f32[256, 512]", y: "f32[256, 512]"):
    for i in range(75):
        x = np.tanh(x * (1.5 + i / 100) + y) - y * 0.5 * x
    return x
"""


class Run(NamedTuple):
    seconds: float  # of the command
    search_seconds: float
    over_floor: float
    mebibytes: float  # the peaks of the command and its solver, added up


def run(file: Path, *flags: str) -> Run:
    command = [sys.executable, "-m", "tilewright", "optimize", str(file), "--json", *flags]
    with tempfile.TemporaryDirectory() as home, tempfile.TemporaryFile() as output:
        env, began = os.environ | {"TILEWRIGHT_HOME": home}, time.monotonic()
        process = subprocess.Popen(command, stdout=output, stderr=subprocess.DEVNULL, env=env)
        peak = 0
        while process.poll() is None:
            peak = max(peak, sum(_peak_kibibytes(process.pid)))
            time.sleep(0.02)
        seconds = time.monotonic() - began
        output.seek(0)
        report = json.load(output)
    if report.get("verdict") != "proved":
        sys.exit(f"{file.name} {' '.join(flags)}: {report}")
    over_floor = report["time_us"] / report["floor_us"]
    return Run(seconds, report["search"]["seconds"], over_floor, peak / 1024)


def _peak_kibibytes(pid: int) -> Iterator[int]:
    """Of a process and of each of its descendants, on Linux."""
    with suppress(OSError):
        status = Path(f"/proc/{pid}/status").read_text().splitlines()
        yield from (int(line.split()[1]) for line in status if line.startswith("VmHWM"))
        for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
            yield from _peak_kibibytes(int(child))


def ten_times_the_rows(file: Path) -> str:
    """The flag that makes the first size of the file ten times as large."""
    module = ast.parse(file.read_text())
    first = next(statement for statement in module.body if isinstance(statement, ast.Assign))
    name = next(node.id for node in ast.walk(first) if isinstance(node, ast.Name))
    size = next(node.value for node in ast.walk(first) if isinstance(node, ast.Constant))
    return f"--dim={name}={10 * size}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="examples to run; all, and a long one, by default")
    options = parser.parse_args()
    print("| Program | Search (s) | 10x rows | Peak (MiB) | Heuristic (s) | Over floor ", end="")
    print("| 5 s budget (s) | Over floor |\n|---|--:|--:|--:|--:|--:|--:|--:|")
    searches = []
    for name in options.names or examples():
        file = EXAMPLES / f"{name}.py"
        full, larger = run(file), run(file, ten_times_the_rows(file))
        quick, hurried = run(file, "--strategy=heuristic"), run(file, "--budget=5")
        searches.append(full.search_seconds)
        cells = [f"`{name}`", f"{full.search_seconds:.1f}"]
        cells += [f"{larger.search_seconds / full.search_seconds:.2f}x", f"{full.mebibytes:.0f}"]
        cells += [f"{one.seconds:.1f} | {one.over_floor:.2f}" for one in (quick, hurried)]
        print(f"| {' | '.join(cells)} |", flush=True)
    print(f"\nSearch: median {statistics.median(searches):.1f} s, longest {max(searches):.1f} s.")
    if not options.names:
        with tempfile.TemporaryDirectory() as folder:
            (file := Path(folder, "long_program.py")).write_text(LONG)
            print(f"450 operators on a 5 s budget: {run(file, '--budget=5').seconds:.1f} s.")
    print("Seconds are measured; the last two columns of them are of the whole command.")


if __name__ == "__main__":
    main()
