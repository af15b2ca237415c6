"""Optimizes the CNNs that come with the `onnx` package as one batch, with an empty cache.

Their weights are constant, so they test structure and not values."""

from __future__ import annotations

import argparse
import json
import tempfile
from pathlib import Path

import onnx
from models import MIB, measured

LIGHT = Path(onnx.__file__).parent / "backend/test/data/light"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="such as squeezenet; all nine by default")
    parser.add_argument("--strategy", default="heuristic")
    options = parser.parse_args()
    paths = {path.stem.removeprefix("light_"): str(path) for path in sorted(LIGHT.glob("*.onnx"))}
    entries = [{"name": name, "path": paths[name]} for name in options.names or paths]
    with tempfile.TemporaryDirectory() as folder:
        (manifest := Path(folder, "zoo.json")).write_text(json.dumps(entries))
        ran = measured(Path(folder, "home"), "batch", manifest, "--strategy", options.strategy)
    print("| Model | Kernels | Host steps | Covered | Time (us) | Over floor | Speedup |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    for row in ran.answer["rows"]:
        if row["error"]:
            print(f"| `{row['name']}` | failed: {row['error'].splitlines()[0]} |")
            continue
        counts = f"{row['kernels']} | {row['host_ops']} | {row['covered']:.2%}"
        times = f"{row['time_us']:,.0f} | {row['time_us'] / row['floor_us']:.2f}"
        print(f"| `{row['name']}` | {counts} | {times} | {row['speedup']:.2f} |")
    print(f"\nKernel times are simulated. Measured: {ran.seconds:.0f} s for the batch, and")
    print(f"{ran.peak_bytes / MIB:,.0f} MiB resident at the peak, in all processes together.")


if __name__ == "__main__":
    main()
