"""Times a training step of examples/train_cnn.py on the cpu target against torch eager.

A step is the loss, every gradient and the updated weights. The contestants take turns as in
`contest.py`. Torch is timed as it is usually written, and with its images converted to channels
last. Building the graph and loading the cached kernel are each timed in a new process."""

from __future__ import annotations

import argparse
import runpy
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import turn_taking
from contest import Contest
from peers import OURS, Entry, Setup, optimized

EXAMPLE = Path(__file__).parents[2] / "examples" / "train_cnn.py"
# A wrong gradient must show in the new weights, but not a near tie that float32 breaks otherwise.
_RATE = 0.02


class Step(NamedTuple):
    """A case whose checked result is the first new weight, which depends on the whole pass."""

    name: str

    def arrays(self) -> dict[str, np.ndarray]:
        example, rng = runpy.run_path(str(EXAMPLE)), np.random.default_rng(0)
        _, step, shapes = example["NETWORKS"][self.name]
        weights = example["initial_weights"](rng, shapes)
        arrays = [*example["stripes"](rng, example["BATCH"]), np.array(_RATE, "f"), *weights]
        return dict(zip(step.__code__.co_varnames, arrays, strict=False))

    def request(self) -> dict[str, Any]:
        types = {name: f"f32{list(array.shape)}" for name, array in self.arrays().items()}
        return {"function": f"{self.name}_step", "inputs": types}

    def reference(self) -> np.ndarray:
        step = runpy.run_path(str(EXAMPLE))[f"{self.name}_step"]
        return step(*(array.astype(np.float64) for array in self.arrays().values()))[1]


def ours(case: Step, setup: Setup) -> Entry:
    result, search = optimized(EXAMPLE, setup, **case.request())
    arrays = case.arrays().values()
    return Entry({"": lambda: result(*arrays)[1]}, search)


def torch_eager(case: Step, setup: Setup, channels_last: bool = False) -> Entry:
    import torch
    from torch.nn import functional as f

    torch.set_num_threads(setup.threads)
    images, labels, _, *weights = map(torch.from_numpy, case.arrays().values())
    layout = torch.channels_last if channels_last else torch.contiguous_format
    weights = [w.contiguous(memory_format=layout) if w.ndim == 4 else w for w in weights]
    classes, weights = labels.argmax(1), [w.requires_grad_() for w in weights]
    *hidden, last = zip(weights[::2], weights[1::2], strict=True)

    def step() -> Any:
        h = images.contiguous(memory_format=layout) if case.name == "cnn" else images.flatten(1)
        for w, b in hidden:
            h = (
                f.max_pool2d(f.conv2d(h, w, b).relu_(), 2)
                if w.ndim == 4
                else f.linear(h, w, b).relu_()
            )
        loss = f.cross_entropy(f.linear(h.flatten(1), *last), classes)
        slopes = torch.autograd.grad(loss, weights)
        with torch.no_grad():
            return torch._foreach_add(weights, slopes, alpha=-_RATE)[0]

    return Entry({"": step})


def building_seconds(request: dict[str, Any]) -> float:
    from tilewright.program.files import read_file

    started = time.perf_counter()
    read_file(EXAMPLE, **request)
    return time.perf_counter() - started


def loading_seconds(request: dict[str, Any], setup: Setup, arrays: list[np.ndarray]) -> float:
    """From before Tilewright is imported to the end of the first step."""
    started = time.perf_counter()
    result, search = optimized(EXAMPLE, setup, **request)
    result(*arrays)
    if search != "cached":
        raise RuntimeError("the kernel did not come from the cache")
    return time.perf_counter() - started


def in_new_process(function: Callable[..., float], *arguments: object) -> float:
    with turn_taking.process() as process:
        return process.submit(function, *arguments).result()


def line(case: Step, contest: Contest) -> str:
    row, request = contest.row(case, CONTESTANTS), case.request()
    if row.scores.keys() != CONTESTANTS.keys():
        sys.exit("\n".join(contest.failures))
    own, *theirs = (row.scores[name].seconds for name in CONTESTANTS)
    building = in_new_process(building_seconds, request)
    loading = in_new_process(loading_seconds, request, contest.setup, [*case.arrays().values()])
    cells = [f"{own * 1e3:.2f}", *(f"{t * 1e3:.2f} ({t / own:.2f}x)" for t in theirs)]
    return f"| {case.name} | {' | '.join(cells)} | {row.search} | {building:.2f} | {loading:.2f} |"


CONTESTANTS = {
    OURS: ours,
    "torch": torch_eager,
    "torch, channels last": partial(torch_eager, channels_last=True),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--network", choices=["cnn", "mlp"], action="append", help="default: both")
    parser.add_argument("--budget", type=float, help="seconds for each search")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=11, help="turns for each contestant")
    options = parser.parse_args()
    setup = Setup(options.threads, True, True, options.budget)
    turn_taking.set_policy(setup)
    print(f"Measured ms a step on {setup.threads} threads, and our speed over each peer's.\n")
    print(f"| Network | {' | '.join(CONTESTANTS)} | Search (s) | Graph (s) | Warm load (s) |")
    print(f"|---|{'--:|' * (len(CONTESTANTS) + 3)}", flush=True)
    with ExitStack() as stack:
        processes = {name: stack.enter_context(turn_taking.process()) for name in CONTESTANTS}
        contest = Contest(processes, setup, options.rounds, turn=0.2)
        for name in options.network or ["cnn", "mlp"]:
            print(line(Step(name), contest), flush=True)


if __name__ == "__main__":
    main()
