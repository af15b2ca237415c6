"""Tests and times Tilewright's ranked kernels on a Trainium.

Copy this folder to a host that has the Neuron SDK, and run `python on_device.py` there. Then give
the file that it writes to `tilewright cache measured`. It needs NumPy, ml_dtypes and NKI.

THIS SCRIPT HAS NOT MET A DEVICE. It follows AWS's documentation of NKI 0.8 and nrtpy, and has been
tested only against a stand-in for them.
"""

from __future__ import annotations

import argparse
import hashlib
import importlib
import importlib.util
import inspect
import json
import math
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

try:
    import ml_dtypes  # noqa: F401  (it gives NumPy bfloat16 and float8)
    import numpy as np
except ImportError as missing:
    print(f"{__file__}: {missing}\nInstall numpy and ml_dtypes.", file=sys.stderr)
    sys.exit(2)

Array = Any
Json = dict[str, Any]
FORMAT, VERSION = "tilewright-times", 1
HERE = Path(__file__).resolve().parent
WARMUP_RUNS = 10


class Argument(NamedTuple):
    dtype: str
    shape: tuple[int, ...]
    scale: float = 1.0  # of a float
    integers: tuple[int, int] | None = None  # the range of any other


class Candidate(NamedTuple):
    file: str
    id: str
    sha256: str


class Trial(NamedTuple):
    name: str
    key: str
    program: Callable[..., list[Array]]
    arguments: list[Argument]
    weights: list[int]  # the arguments that `prepare` takes
    sizes: dict[str, list[int]]  # the run-time sizes that each function takes after its tensors
    storage: str  # the dtype of intermediate values
    tolerances: list[float]  # for each result
    jumps: bool  # whether rounding can change a result by a whole step, as before a comparison
    candidates: list[Candidate]


class StepFailed(Exception):
    """It says nothing against the kernel's results."""


# What the programs call, besides NumPy. All their values are float64.


def rounded(x: Array, dtype: str) -> Array:
    whole = np.asarray(x).astype("int64") if "int" in dtype else np.asarray(x)
    return whole.astype(dtype).astype(float)


def erf(x: Array) -> Array:
    return np.vectorize(math.erf, otypes=[float])(x)


def view(x: Array, shape: Any, starts: Any, steps: Any) -> Array:
    """`steps[a][b]` is how far axis `a` of `x` moves for each step along axis `b` of the view."""
    x = np.asarray(x)
    strides = np.array(x.strides, int) @ np.array(steps, int).reshape(x.ndim, len(shape))
    corner: Any = (*(slice(start, None) for start in starts), ...)
    return np.lib.stride_tricks.as_strided(x[corner], shape, strides.tolist(), writeable=False)


def gather(table: Array, rows: Array, axis: int, batch: int) -> Array:
    shared = np.indices(np.shape(rows), sparse=True)[:batch]
    return table[(*[slice(None)] * axis, *shared, np.asarray(rows).astype(int))]


def scatter(table: Array, values: Array, rows: Array, axis: int, add: bool) -> Array:
    result = np.array(table)
    at: Any = (*[slice(None)] * axis, np.asarray(rows).astype(int))
    if add:
        np.add.at(result, at, values)
    else:
        result[at] = values
    return result


def linear_scan(decay: Array, drive: Array, axis: int) -> Array:
    decay, states = np.moveaxis(decay, axis, 0), np.moveaxis(np.array(drive), axis, 0)
    for t in range(1, len(states)):
        states[t] += decay[t] * states[t - 1]
    return np.moveaxis(states, 0, axis)


# The programs in NumPy, and their kernels. `stored` rounds a value as a machine would keep it.

TARGET: str = ""
PLATFORM: str | None = None
TRIALS: list[Trial] = []


# The comparison.


class Reference:
    """Seeded inputs, and the program's results both in float64 and with each step rounded."""

    def __init__(self, trial: Trial) -> None:
        self.trial = trial
        draws = [(-1.0, 1.0), (0.1, 0.9), (1.1, 2.1)]  # the later ones suit a root or a logarithm
        defined = -1.0
        for low, high in draws:
            inputs, exact = self.example(low, high)
            if (share := min(float(np.mean(np.isfinite(x))) for x in exact)) > defined:
                defined, self.inputs, self.exact = share, inputs, exact
            if defined > 0.9:
                break
        self.plain = self.results(self.inputs, lambda x: rounded(x, trial.storage))

    def example(self, low: float, high: float) -> tuple[list[Array], list[Array]]:
        """Integers are made smaller until every index that comes of them is inside its table."""
        for halvings in range(32):
            random = np.random.default_rng(0)
            inputs = [drawn(one, low, high, halvings, random) for one in self.trial.arguments]
            with suppress(IndexError):
                return inputs, self.results(inputs, lambda x: x)
        raise StepFailed("no inputs were found for which every index is inside its table")

    def results(self, inputs: Sequence[Array], stored: Callable[[Array], Array]) -> list[Array]:
        with np.errstate(all="ignore"):
            return self.trial.program(stored, *(x.astype(float) for x in inputs))

    def fault(self, results: Sequence[Array]) -> str | None:
        """The program's own rounding errors say how much to allow for."""
        if [np.size(x) for x in results] != [np.size(x) for x in self.exact]:
            return f"its results have the shapes {[np.shape(x) for x in results]}"
        for number, tolerance in enumerate(self.trial.tolerances):
            arrays = results[number].astype(float), self.exact[number], self.plain[number]
            found, exact, plain = map(np.ravel, arrays)
            own = errors(plain, exact)
            if tolerance and np.isfinite(own).any():
                tolerance = max(tolerance, 4 * float(np.quantile(own[np.isfinite(own)], 0.99)))
            far = (errors(found, exact) > tolerance) & (found != plain)
            if far.sum() > 4 * (own > tolerance).sum() + far.size // 1000 * self.trial.jumps:
                at = int(far.argmax())
                index = [*map(int, np.unravel_index(at, np.shape(self.exact[number])))]
                first = f"result {number} at {index} is {found[at]:.7g}, not {exact[at]:.7g}"
                return f"{first}; {far.sum()} of {far.size} elements differ"
        return None


def drawn(argument: Argument, low: float, high: float, halvings: int, random: Any) -> Array:
    """Integers are distinct if they can be, since they may name rows that are written."""
    dtype, shape, scale, integers = argument
    if integers:
        first = integers[0] >> halvings
        count = max((integers[1] >> halvings) - first, 1)
        values = first + random.choice(count, shape or None, replace=math.prod(shape) > count)
    else:
        values = random.uniform(low, high, shape) * (scale if low < 1 else 1)
    return np.asarray(values).astype(dtype)


def errors(found: Array, exact: Array) -> Array:
    """Over each element's size plus a typical one's. Where the program has no value, any does."""
    sizes = np.abs(exact[np.isfinite(exact) & (exact != 0)])
    with np.errstate(all="ignore"):
        error = np.abs(found - exact) / (np.abs(exact) + (np.median(sizes) if sizes.size else 1))
    return np.where(np.isfinite(exact), np.where(np.isnan(error), np.inf, error), 0)


# On the device. Each step has a process of its own, since NKI reads its settings when it is
# imported and compiles into a folder only once, and a kernel may crash or hang.


def execute(file: str, function: str, tensors: list[Any], sizes: list[int]) -> Json:
    nki = importlib.import_module("nki")
    spec: Any = importlib.util.spec_from_file_location("candidate", file)
    module = sys.modules["candidate"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    kernel, arguments = getattr(module, function), [*map(unpacked, tensors), *sizes]
    # Before NKI 0.8, a kernel runs by itself when it is called with NumPy's arrays.
    results = nki.execute(kernel, *arguments) if hasattr(nki, "execute") else kernel(*arguments)
    return {
        "results": [*map(packed, results if isinstance(results, tuple | list) else [results])],
        "names": [*inspect.signature(getattr(kernel, "func", kernel)).parameters],
        "sdk": f"nki {getattr(nki, '__version__', 'of unknown version')}",
    }


def benchmark(neff: str, tensors: dict[str, Any], runs: int) -> float:
    """The median time on the NeuronCore, in microseconds. NKI has a copy of nrtpy inside."""
    runtime = importlib.import_module("nki.runtime" if importlib.util.find_spec("nki") else "nrtpy")
    prefix = "Nrtpy" if hasattr(runtime, "NrtpyModel") else "Spike"
    model = getattr(runtime, f"{prefix}Model").load_from_neff(neff)
    upload = getattr(runtime, f"{prefix}Tensor").from_numpy
    inputs = {
        name: upload(unpacked(tensors[name.removesuffix(".must_alias_input")]), name=name)
        for name in model.input_tensors_info
    }
    times = model.benchmark(inputs, warmup_iter=WARMUP_RUNS, benchmark_iter=runs, mode="device")
    return 1000 * float(statistics.median(times.durations_ms))


def packed(x: Array) -> tuple[str, tuple[int, ...], bytes]:
    """The other process may have another NumPy."""
    x = np.asarray(x)
    return x.dtype.name, x.shape, x.tobytes()


def unpacked(tensor: tuple[str, tuple[int, ...], bytes]) -> Array:
    return np.frombuffer(tensor[2], tensor[0]).reshape(tensor[1]).copy()


def serve_step(folder: Path) -> None:
    name, arguments = pickle.loads((folder / "request").read_bytes())
    (folder / "reply").write_bytes(pickle.dumps(globals()[name](*arguments)))


class Device:
    """For one candidate."""

    def __init__(self, options: argparse.Namespace, scratch: str) -> None:
        self.options, self.scratch = options, scratch

    def step(self, python: str, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Path]:
        """Its result, and the folder that it compiled into."""
        folder = Path(tempfile.mkdtemp(dir=self.scratch))
        (folder / "request").write_bytes(pickle.dumps((function.__name__, arguments)))
        settings = {"NKI_ARTIFACTS_DIR": str(folder / "neff"), "NEURON_LOGICAL_NC_CONFIG": "1"}
        settings |= {"NEURON_PLATFORM_TARGET_OVERRIDE": PLATFORM} if PLATFORM else {}
        inherited = {name: text for name, text in os.environ.items() if name != "NKI_SIMULATOR"}
        command = [python, "-B", __file__, "--step", str(folder)]
        try:
            ended = subprocess.run(
                command, env=inherited | settings, capture_output=True, timeout=self.options.timeout
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise StepFailed(f"{function.__name__}: {error}") from None
        if not (folder / "reply").exists():
            said = ended.stderr.decode(errors="replace").strip().splitlines()[-3:]
            raise StepFailed(" | ".join([f"{function.__name__}: status {ended.returncode}", *said]))
        return pickle.loads((folder / "reply").read_bytes()), folder / "neff"

    def outcome(self, candidate: Candidate, reference: Reference) -> Json:
        trial, file = reference.trial, str(HERE / candidate.file)
        given, python = [*map(packed, reference.inputs)], sys.executable
        tensors = [x for position, x in enumerate(given) if position not in trial.weights]
        if weights := [given[position] for position in trial.weights]:
            ran, _ = self.step(python, execute, file, "prepare", weights, trial.sizes["prepare"])
            tensors += ran["results"]
        ran, compiled = self.step(python, execute, file, "kernel", tensors, trial.sizes["kernel"])
        if fault := reference.fault([*map(unpacked, ran["results"])]):
            return {"status": "wrong", "detail": fault}
        if not (neff := next(compiled.rglob("*.neff"), None)):
            raise StepFailed("it is right, but NKI left no NEFF in NKI_ARTIFACTS_DIR to time")
        named, runs = dict(zip(ran["names"], tensors, strict=False)), self.options.runs
        time_us, _ = self.step(self.options.runtime_python, benchmark, str(neff), named, runs)
        return {"status": "timed", "time_us": time_us, "sdk": ran["sdk"]}


# The command.


def measured(trial: Trial, options: argparse.Namespace) -> Json:
    reference, outcomes = cache(lambda: Reference(trial)), []
    for candidate in trial.candidates:
        with tempfile.TemporaryDirectory() as scratch:
            try:
                outcome = Device(options, scratch).outcome(candidate, reference())
            except (StepFailed, MemoryError) as error:
                outcome = {"status": "failed", "detail": str(error)}
        said = outcome.get("detail") or f"{outcome['time_us']:.1f} us measured"
        print(f"{candidate.file}: {outcome['status']}, {said}", file=sys.stderr)
        outcomes.append({"file": candidate.file, "id": candidate.id, **outcome})
    return {"name": trial.name, "key": trial.key, "candidates": outcomes}


class BadInput(Exception):
    """With a place, a cause and a remedy."""


def require_ready(trials: Sequence[Trial], options: argparse.Namespace) -> None:
    if unknown := set(options.kernel) - {trial.name for trial in TRIALS}:
        names = ", ".join(trial.name for trial in TRIALS)
        raise BadInput("--kernel", f"there is no kernel {min(unknown)}", f"Choose among: {names}.")
    if options.runs < 1 or not options.timeout > 0:
        raise BadInput("--runs and --timeout", "they must be positive", "Give larger numbers.")
    for candidate in (candidate for trial in trials for candidate in trial.candidates):
        text = (HERE / candidate.file).read_text("utf-8-sig", "replace")
        if hashlib.sha256(text.encode()).hexdigest() != candidate.sha256:
            cause = "it has been changed, so its time would not be that of the cached kernel"
            raise BadInput(HERE / candidate.file, cause, "Copy the whole folder again.")
    if options.out.exists() and FORMAT.encode() not in options.out.read_bytes()[:100]:
        raise BadInput(options.out, "it holds no times, and would be lost", "Give another --out.")
    if not os.access(options.out.parent, os.W_OK):
        raise BadInput(options.out, "its folder cannot be written", "Give another --out.")
    if not importlib.util.find_spec("nki"):
        remedy = "Run this on a Trainium host, with the Python of the Neuron SDK."
        raise BadInput(sys.executable, "this Python has no nki", remedy)


def run(options: argparse.Namespace) -> int:
    trials = [trial for trial in TRIALS if trial.name in options.kernel or not options.kernel]
    require_ready(trials, options)
    times: Json = {"format": FORMAT, "version": VERSION, "target": TARGET, "kernels": []}
    for trial in trials:  # what is done outlasts an interruption
        times["kernels"].append(measured(trial, options))
        options.out.write_text(json.dumps(times, indent=2) + "\n", "utf-8")
    advice = f"Wrote {options.out}. Give it to `tilewright cache measured`."
    print(json.dumps(times, indent=2) if options.json else advice)
    return int(any(one["status"] != "timed" for k in times["kernels"] for one in k["candidates"]))


def main(words: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--out", type=Path, default=HERE / "times.json", help="default: times.json in this folder")
    add("--kernel", action="append", default=[], help="only this one of a model's; repeatable")
    add("--runs", type=int, default=100, help="timed runs of each candidate; default: 100")
    add("--timeout", type=float, default=1800, help="seconds for each step; default: 1800")
    add("--runtime-python", default=sys.executable, help="a Python with nrtpy, to time with")
    add("--json", action="store_true", help="print the times too")
    add("--step", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args(words)
    if options.step:
        serve_step(options.step)
        return 0
    try:
        return run(options)
    except BadInput as error:
        detail = "{}: {}\n{}".format(*error.args)
    except OSError as error:
        detail = f"{error.filename}: {error.strerror}\nCheck the path, and copy the whole folder."
    print(detail, file=sys.stderr)
    if options.json:
        print(json.dumps({"error": {"code": "bad_input", "detail": detail}}))
    return 2


if __name__ == "__main__":
    sys.exit(main())
