"""A process that times whole calls of a saved plan on made-up inputs, for `call_timing.py`."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from tilewright.hardware.backend import backend_of
from tilewright.hardware.measure.lock import turn_to_time
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.ranges import Sizes, resolved
from tilewright.program.json_graph import Json
from tilewright.synthesis.driver.children import memory_cap, reply, requests
from tilewright.synthesis.plans.execution import Runner
from tilewright.synthesis.plans.host import HostStep, host_step
from tilewright.synthesis.plans.plan import OnHost, Plan
from tilewright.synthesis.plans.storage import mapped_plan

_ENOUGH = ((200, 0.0), (7, 0.2), (1, 3.0))  # calls, and seconds that they took together
_BRIEF = ((20, 0.0), (1, 0.1))
Rows = Sequence[tuple[int, int]]  # the position of an input of indices, and how many it may name
_Enough = Sequence[tuple[int, float]]


class _Stopwatch:
    def __init__(self, plan: Plan, target: Target) -> None:
        self._host_seconds, self._runner = 0.0, Runner(plan, target, self._hosted)

    def call(self, arrays: Sequence[Array], sizes: Sizes) -> tuple[float, float]:
        """Its seconds, and how many of those went to steps on the host."""
        self._host_seconds, began = 0.0, time.perf_counter()
        self._runner.run_at(arrays, sizes)
        return time.perf_counter() - began, self._host_seconds

    def _hosted(self, step: OnHost) -> HostStep:
        run = host_step(step)

        def timed(given: Sequence[Array], results: Sequence[Array]) -> None:
            began = time.perf_counter()
            run(given, results)
            self._host_seconds += time.perf_counter() - began

        return timed


def timed_call(plan: Plan, target: Target, points: Sequence[Sizes] = (), rows: Rows = ()) -> Json:
    """At the usual run-time sizes, and more briefly at each of these."""
    stopwatch = _Stopwatch(plan, target)
    call = _timed(stopwatch, plan.at(), target, _ENOUGH, rows)
    if points and "error" not in call:
        others = (_timed(stopwatch, plan.at(sizes), target, _BRIEF, rows) for sizes in points)
        call["across"] = [other.get("time_us") for other in others]
    return call


def _timed(stopwatch: _Stopwatch, plan: Plan, target: Target, enough: _Enough, rows: Rows) -> Json:
    fault = ""
    for arrays in trial_inputs(plan, rows):
        try:
            stopwatch.call(arrays, plan.sizes)  # it also warms the caches and starts the threads
        except MemoryError:
            raise
        except Exception as error:  # an operator on the host may refuse values in any way
            fault = error.cause if isinstance(error, InputError) else repr(error)
        else:
            return _median_call(partial(stopwatch.call, arrays, plan.sizes), target, enough)
    return {"error": f"it refused the inputs that were made up for it: {fault[:300]}"}


def _median_call(call: Callable[[], tuple[float, float]], target: Target, enough: _Enough) -> Json:
    calls: list[tuple[float, float]] = []
    with turn_to_time():
        busy, began = backend_of(target).is_busy(), time.monotonic()
        while not any(len(calls) >= n and time.monotonic() - began >= s for n, s in enough):
            calls.append(call())
    whole, host = sorted(calls)[(len(calls) - 1) // 2]
    return {"time_us": 1e6 * whole, "host_us": 1e6 * host, "runs": len(calls), "busy": busy}


def trial_inputs(plan: Plan, rows: Rows = ()) -> Iterator[list[Array]]:
    """The most lifelike first. A step may refuse them, as when it adds to an index."""
    yield _lifelike(plan, dict(resolved(rows, plan.sizes)))
    types = [plan.tensors[tensor] for _, tensor in plan.inputs]
    yield from ([np.full(shape, fill, dtype.numpy) for dtype, shape in types] for fill in (1, 0))


def _lifelike(plan: Plan, rows: Mapping[int, int]) -> list[Array]:
    """Floats are positive, for roots and logarithms. Indices are spread over their table, since
    one row would stay in the cache. Other integers, such as masks, are ones."""
    random = np.random.default_rng(0)

    def made(position: int, tensor: int) -> Array:
        dtype, shape = plan.tensors[tensor]
        if dtype.is_float:
            return random.uniform(0.1, 1, shape).astype(dtype.numpy)
        if position in rows:
            end = min(rows[position], dtype.integers[-1])
            return random.integers(0, end, shape).astype(dtype.numpy)
        return np.ones(shape, dtype.numpy)

    return [made(position, tensor) for position, (_, tensor) in enumerate(plan.inputs)]


def _timed_folder(
    folder: Path,
    target_loader: Callable[[], Target],
    memory_bytes: int,
    points: Sequence[Sizes],
    rows: Rows,
) -> Json:
    target = target_loader()
    try:
        with memory_cap(memory_bytes):
            return timed_call(mapped_plan(folder), target, points, rows)
    except MemoryError:
        return {"mishap": "it needs more memory than TILEWRIGHT_MAX_MEMORY_BYTES"}
    except InputError as error:
        return {"mishap": error.cause}


if __name__ == "__main__":
    reply(_timed_folder, *next(requests()))
