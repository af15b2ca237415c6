"""Exports MiniLM, and runs `examples/embed.c` on it: beside Python, and under AddressSanitizer."""

from __future__ import annotations

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import timeit
from pathlib import Path

import numpy as np
from encoder import Encoder, downloaded

import tilewright

EXAMPLE = Path(__file__).parents[2] / "examples" / "embed.c"


def built(folder: Path, *flags: str) -> Path:
    linking = f"-I{folder}", f"-L{folder}", "-lmodel", f"-Wl,-rpath,{folder}"
    subprocess.run(["cc", "-O2", *flags, EXAMPLE, *linking, "-o", folder / "embed"], check=True)
    return folder / "embed"


def from_c(program: Path, ids: np.ndarray) -> tuple[list[float], float]:
    """With an empty PATH."""
    words = [program, program.parent, *map(str, ids.ravel())]
    values, time = subprocess.check_output(words, env={"PATH": ""}, text=True).splitlines()
    return [*map(float, values.split()[:-1])], float(time.split()[0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strategy", default="heuristic")
    dims = {"batch_size": 1, "sequence_length": "1:128:512"}
    strategy, path = parser.parse_args().strategy, downloaded()
    result = tilewright.optimize(path, target="cpu", dims=dims, strategy=strategy)
    with tempfile.TemporaryDirectory() as place:
        result.save(plan := Path(place, "plan"))
        export = ["export", plan / "plan.json", "--out", folder := Path(place, "minilm"), "--json"]
        subprocess.check_output([sys.executable, "-m", "tilewright", *export])
        program = built(folder)
        print("| Tokens | From C (ms) | From Python (ms) | C's speed |\n|--:|--:|--:|--:|")
        for tokens in (7, 128):
            arrays, ours, theirs = Encoder(path, tokens).arrays(), [], []
            for _ in range(5):
                values, time = from_c(program, arrays["input_ids"])
                ours.append(time)
                calls = timeit.repeat(lambda given=arrays: result(**given), number=1, repeat=101)
                theirs.append(1e3 * statistics.median(calls))
            np.testing.assert_allclose(values, result(**arrays)[0].mean(0)[:4], atol=1e-4)
            c, python = statistics.median(ours), statistics.median(theirs)
            print(f"| {tokens} | {c:.2f} | {python:.2f} | {python / c:.2f} |", flush=True)
        make = ["make", "-sB", f"-j{os.cpu_count()}", "CFLAGS=-fsanitize=address -O1"]
        subprocess.run(make, cwd=folder, check=True)
        checked, _ = from_c(built(folder, "-fsanitize=address"), arrays["input_ids"][:, :37])
        print(f"AddressSanitizer found nothing, and gave {checked}.")


if __name__ == "__main__":
    main()
