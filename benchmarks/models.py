"""Plans a model cold and warm, and compares the plan's results with ONNX Runtime's.

    python benchmarks/models.py model.onnx --dim batch_size=1 --dim sequence_length=128

Flags that it does not know go to `tilewright`. Memory is read from Linux's /proc."""

from __future__ import annotations

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnxruntime

MIB = 2**20


class Measured(NamedTuple):
    answer: Any
    seconds: float
    peak_bytes: int  # resident, in all its processes together


def measured(home: Path, *words: object) -> Measured:
    command = [sys.executable, "-m", "tilewright", *map(str, words), "--json"]
    environment = os.environ | {"TILEWRIGHT_HOME": str(home), "TILEWRIGHT_DATABASE_URL": ""}
    started, peak = time.monotonic(), 0
    with tempfile.TemporaryFile() as out:
        with subprocess.Popen(command, stdout=out, env=environment) as process:
            while process.poll() is None:
                peak = max(peak, sum(_resident(process.pid)))
                time.sleep(0.05)
        out.seek(0)
        answer = json.load(out)
    if "error" in answer:
        sys.exit(process.returncode)
    return Measured(answer, time.monotonic() - started, peak)


def _resident(pid: int) -> Iterator[int]:
    with suppress(OSError):  # it has just ended
        yield int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE")
        for task in Path(f"/proc/{pid}/task").iterdir():
            for child in (task / "children").read_text().split():
                yield from _resident(int(child))


def inputs_for(plan: dict[str, Any]) -> dict[str, np.ndarray]:
    """Token inputs go by their usual names. The last quarter of each sequence is padding."""
    rng, inputs = np.random.default_rng(0), {}
    for port in plan["inputs"]:
        name, shape = port["name"], plan["tensors"][port["tensor"]]["shape"]
        if "mask" in name:
            values = np.broadcast_to(np.arange(shape[-1]) < 0.75 * shape[-1], shape)
        elif "int" in port["dtype"]:
            values = rng.integers(0, 2 if "type" in name else 100, shape)
        else:
            values = rng.standard_normal(shape)
        inputs[name] = values.astype(port["dtype"])
    return inputs


def error_of(model: Path, folder: Path) -> float:
    """The largest difference from ONNX Runtime, over the root mean square of its result."""
    inputs = inputs_for(json.loads((folder / "out/plan.json").read_text()))
    np.savez(folder / "in.npz", **inputs)
    arrays = "--inputs", folder / "in.npz", "--outputs", folder / "out.npz"
    measured(folder / "unused", "run", folder / "out/plan.json", *arrays)
    expected = onnxruntime.InferenceSession(model).run(None, inputs)
    pairs = zip(np.load(folder / "out.npz").values(), expected, strict=True)
    return max(np.abs(a - b).max() / np.sqrt(np.mean(np.square(b))) for a, b in pairs)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    options, flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        command = "optimize", options.model, *flags, "--out", folder / "out"
        cold, warm = measured(folder / "home", *command), measured(folder / "home", *command)
        error = error_of(options.model, folder)
    report, plan = cold.answer, cold.answer["plan"]
    same = warm.answer["cached"] and warm.answer["kernels"] == report["kernels"]
    times = (f"{report[figure]:,.0f}" for figure in ("time_us", "baseline_us", "floor_us"))
    rows = {
        "Largest error against ONNX Runtime, over its RMS": f"{error:.1e}",
        "Arithmetic in proved kernels": f"{report['covered']:.4%}",
        "Kernels, launches, host steps": f"{len(report['kernels'])}, {plan['launches']}, "
        f"{len(report['host_ops'])}",
        f"Plan, baseline, floor (us, {report['timing']})": ", ".join(times),
        "Cold, warm (s, measured)": f"{cold.seconds:.0f}, {warm.seconds:.1f}",
        "Warm run is cached and gives the same kernels": "yes" if same else "NO",
        "Peak resident memory of all processes (MiB)": f"{cold.peak_bytes / MIB:,.0f}",
        "Plan's peak, sum of intermediates (MiB)": f"{plan['peak_bytes'] / MIB:.2f}, "
        f"{plan['intermediate_bytes'] / MIB:.2f}",
    }
    print("| Figure | Value |\n|---|--:|")
    print("\n".join(f"| {label} | {value} |" for label, value in rows.items()))


if __name__ == "__main__":
    main()
