"""Measures the time and the memory that `tilewright profile` takes for a long kernel."""

from __future__ import annotations

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

KERNEL = Path(__file__).parents[1] / "examples" / "kernels" / "matmul.py"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=6144, help="of the product; 6144 by default")
    rows = parser.parse_args().rows
    types = ["--input", f"a=bf16[8192,{rows}]", "--input", "b=bf16[8192,8192]"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tilewright", "profile", str(KERNEL), *types]
        start = time.perf_counter()
        answer = subprocess.check_output([*command, "--out", folder, "--json"])
        seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    mebibytes = peak / (2**20 if sys.platform == "darwin" else 2**10)
    instructions = json.loads(answer)["instructions"]
    print(f"{instructions:,} instructions, with the trace: measured {seconds:.1f} s", end=" ")
    print(f"and {mebibytes:.0f} MiB at the peak.")


if __name__ == "__main__":
    main()
