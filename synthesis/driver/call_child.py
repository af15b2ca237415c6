"""A process that times whole calls of one saved plan, for `call_timing.py`."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from tilewright.hardware.backend import backend_of
from tilewright.hardware.measure.lock import turn_to_time
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import Array
from tilewright.synthesis.driver.children import memory_cap, reply, requests
from tilewright.synthesis.plans.execution import Runner
from tilewright.synthesis.plans.host_steps import HostStep, host_step
from tilewright.synthesis.plans.plan import OnHost, Plan
from tilewright.synthesis.plans.storage import PLAN, WEIGHTS, load_plan, load_weights
from tilewright.synthesis.plans.trial_inputs import trial_inputs

Json = dict[str, Any]
_ENOUGH = ((200, 0.0), (7, 0.2), (1, 3.0))  # calls, and seconds that they took together


class _Stopwatch:
    def __init__(self, plan: Plan, target: Target) -> None:
        self._host_seconds, self._runner = 0.0, Runner(plan, target, self._hosted)

    def call(self, arrays: Sequence[Array]) -> tuple[float, float]:
        """Its seconds, and how many of those went to steps on the host."""
        self._host_seconds, began = 0.0, time.perf_counter()
        self._runner.run(arrays)
        return time.perf_counter() - began, self._host_seconds

    def _hosted(self, step: OnHost) -> HostStep:
        run = host_step(step)

        def timed(given: Sequence[Array], results: Sequence[Array]) -> None:
            began = time.perf_counter()
            run(given, results)
            self._host_seconds += time.perf_counter() - began

        return timed


def timed_call(plan: Plan, target: Target) -> Json:
    stopwatch, fault = _Stopwatch(plan, target), ""
    for arrays in trial_inputs(plan):
        try:
            stopwatch.call(arrays)  # it also warms the caches and starts the threads
        except MemoryError:
            raise
        except Exception as error:  # an operator on the host may refuse values in any way
            fault = error.cause if isinstance(error, InputError) else repr(error)
        else:
            return _median_call(stopwatch, arrays, target)
    return {"error": f"it refused the inputs that were made up for it: {fault[:300]}"}


def _median_call(stopwatch: _Stopwatch, arrays: Sequence[Array], target: Target) -> Json:
    calls: list[tuple[float, float]] = []
    with turn_to_time():
        busy, began = backend_of(target).is_busy(), time.monotonic()
        while not any(len(calls) >= n and time.monotonic() - began >= s for n, s in _ENOUGH):
            calls.append(stopwatch.call(arrays))
    whole, host = sorted(calls)[(len(calls) - 1) // 2]
    return {"time_us": 1e6 * whole, "host_us": 1e6 * host, "runs": len(calls), "busy": busy}


def _saved_in(folder: Path) -> Plan:
    saved = load_plan((folder / PLAN).read_bytes())
    return replace(saved.plan, weights=load_weights(saved, (folder / WEIGHTS).read_bytes()))


def main() -> None:
    folder, load_target, memory_bytes = next(requests())
    target = load_target()
    try:
        with memory_cap(memory_bytes):
            answer = timed_call(_saved_in(folder), target)
    except MemoryError:
        answer = {"mishap": "it needs more memory than TILEWRIGHT_MAX_MEMORY_BYTES"}
    except InputError as error:
        answer = {"mishap": error.cause}
    reply(answer)


if __name__ == "__main__":
    main()
