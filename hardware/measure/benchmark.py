"""Benchmarks kernels of one program: compiles them, checks each once, and times them in rounds."""

from __future__ import annotations

import math
import threading
import time
import weakref
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple, Protocol

import numpy as np

from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.measure import contention
from tilewright.hardware.measure.lock import turn_to_time
from tilewright.hardware.measure.reference import Reference
from tilewright.hardware.measure.sandbox import Failure, Killed, Late, Sandbox
from tilewright.program.ir.graph import Graph
from tilewright.program.ir.ranges import Sizes

WRONG = "it is wrong"
PATIENCE = 2.0  # seconds past the fastest kernel's time, after which a run is stopped
_FIRST_PATIENCE = 10.0  # with no kernel to go by: these seconds, and a nanosecond an operation
_SLOWDOWN = 10  # what other load may do to a kernel that has been seen to end
_BATCH_SECONDS = 1e-3  # a sample of a faster kernel is of several runs, most with warm caches
_MOST_REPEATS = 200
_QUICK_SECONDS = 0.05
_LOOK_SECONDS = 1.0  # between looks at the machine's load
_LARGE_BYTES = 1 << 24
_QUIET = 0.1  # the quantile of rounds: noise only adds time, but the very least of many is luck
_resident = threading.local()


@dataclass(frozen=True)
class Timed:
    time_us: float
    statements_us: tuple[float, ...]  # one for each top-level statement
    runs: int


@dataclass(frozen=True)
class Skipped:
    reason: str


class Built(NamedTuple):
    """A shared object that exports the kernel as `runner.py` calls it."""

    library: Path
    workspace: int
    sizes: tuple[int, ...] = ()  # of those known only at run time


class Builder(Protocol):
    threads: int
    variables: Mapping[str, str]  # for the environment in which its kernels run

    def build(self, kernels: Sequence[Kernel]) -> list[Built | Skipped]:
        """Kernels that print alike get one library."""

    def at(self, sizes: Sizes) -> Builder:
        """For other run-time sizes. It has the same libraries."""

    def building(self, kernel: Kernel) -> AbstractContextManager[object]:
        """Builds it in the background until the block has ended, so that `build` finds it done."""


@dataclass(eq=False)
class _Candidate:
    library: Path
    statements: int
    workspace: int
    outcome: Timed | Skipped | None = None
    sizes: tuple[int, ...] = ()

    @property
    def seconds(self) -> float:
        return self.outcome.time_us / 1e6 if isinstance(self.outcome, Timed) else math.inf

    @property
    def repeats(self) -> int:
        return min(math.ceil(_BATCH_SECONDS / max(self.seconds, 1e-9)), _MOST_REPEATS)

    def record(self, seconds: Iterable[float], runs: int) -> None:
        statements = tuple(1e6 * float(s) for s in seconds)
        self.outcome = Timed(max(sum(statements), 1e-3), statements, runs)


def steadied(samples: Sequence[Sequence[Sequence[float]]]) -> list[list[float]]:
    """From each kernel's seconds by round and statement, its seconds by statement in a quiet round.

    Other load slows most kernels of a round about alike, so each is compared with its own round.
    One that it spares, such as one without threads, is still no faster than it was ever seen."""
    arrays = [np.maximum(own, 1e-12) for own in samples]
    totals = np.array([own.sum(axis=1) for own in arrays])
    slowness = np.median(totals / np.median(totals, axis=1, keepdims=True), axis=0)
    slowness /= np.quantile(slowness, _QUIET, method="lower")
    usual = (np.median(own / slowness[:, None], axis=0) for own in arrays)
    pairs = zip(usual, totals.min(axis=1), strict=True)
    return [(own * max(least / own.sum(), 1)).tolist() for own, least in pairs]


class Bench:
    """For kernels with the arguments and results of `graph`, which may be of rewritten variants.

    Now and then it adds to `loads` whether other work was taking the cores."""

    def __init__(self, graph: Graph, builder: Builder, loads: list[bool]) -> None:
        self.graph, self.builder, self.loads = graph, builder, loads
        self._looked = -math.inf
        self._candidates: dict[Kernel, _Candidate] = {}
        self._by_build: dict[Built | Skipped, _Candidate] = {}
        self._held, tensors = ExitStack(), (*graph.inputs, *graph.outputs)
        self._is_large = sum(t.type.size * t.dtype.bytes for t in tensors) > _LARGE_BYTES

    def at(self, graph: Graph, sizes: Sizes) -> Bench:
        """For other sizes of the graph that this one's is a case of."""
        return Bench(graph.at(sizes)[0], self.builder.at(sizes), [])

    def close(self) -> None:
        self._held.close()
        for name in ("_reference", "_sandbox"):
            vars(self).pop(name, None)

    def _evict_other(self) -> None:
        """A search has a bench for each set of arguments: weights as given, packed, and so on.
        Of those with large tensors, only the last that a thread used keeps them."""
        other = getattr(_resident, "bench", lambda: None)()
        if other not in (None, self):
            other._held.close()
            vars(other).pop("_sandbox", None)
        _resident.bench = weakref.ref(self)

    def benchmark(self, kernels: Sequence[Kernel], seconds: float) -> list[Timed | Skipped]:
        """Times come from this benchmark alone, unless `seconds` is too short for one more run of
        each. Then a kernel has the time of its last benchmark, or of the run that checked it."""
        if self._is_large:
            self._evict_other()
        self._enter([kernel for kernel in dict.fromkeys(kernels) if kernel not in self._candidates])
        entered = list(dict.fromkeys(self._candidates[kernel] for kernel in kernels))
        unchecked = [candidate for candidate in entered if candidate.outcome is None]
        for candidate in unchecked:
            self._check(candidate)
        spent = sum(filter(math.isfinite, (candidate.seconds for candidate in unchecked)))
        self._time(entered, unchecked, seconds - spent)
        return [outcome for kernel in kernels if (outcome := self._candidates[kernel].outcome)]

    @cached_property
    def _reference(self) -> Reference:
        return Reference(self.graph)

    @cached_property
    def _sandbox(self) -> Sandbox:
        results, builder = [output.type for output in self.graph.outputs], self.builder
        tensors = self._reference.inputs, results
        sandbox = Sandbox(*tensors, builder.threads, builder.variables, self.graph.inplace)
        self._held.callback(sandbox.close)
        if self._is_large:
            self._reference.forget_inputs()
        return sandbox

    def _enter(self, kernels: Sequence[Kernel]) -> None:
        for kernel, built in zip(kernels, self.builder.build(kernels), strict=True):
            if isinstance(built, Built):
                candidate = _Candidate(
                    built.library, len(kernel.body), built.workspace, None, built.sizes
                )
            else:
                candidate = _Candidate(Path(), 0, 0, built)
            self._candidates[kernel] = self._by_build.setdefault(built, candidate)

    def _check(self, candidate: _Candidate, again: bool = True) -> None:
        fastest = self._fastest()
        try:
            self._sandbox.load(candidate.library, candidate.workspace, candidate.sizes)
            with self._turn():
                limit = fastest + PATIENCE if math.isfinite(fastest) else self._first_limit()
                sample = self._sandbox.run(candidate.library, candidate.statements, 1, limit)
            if fault := self._reference.fault(self._sandbox.results()):
                self._sandbox.end_child()  # it may have written anywhere
                raise Failure(f"{WRONG}: {fault}")
            candidate.record(sample, 1)
        except Failure as failure:
            if again and isinstance(failure, Killed):
                return self._check(candidate, again=False)
            late = isinstance(failure, Late) and math.isfinite(fastest)
            reason = f"it ran {PATIENCE:g} s past the fastest" if late else str(failure)
            candidate.outcome = Skipped(reason)

    def _time(self, entered: list[_Candidate], fresh: list[_Candidate], seconds: float) -> None:
        """Whole rounds, in alternating order, so that all meet the same noise."""
        slowest = self._fastest() + PATIENCE
        running = [candidate for candidate in entered if candidate.seconds < slowest]
        # The run that checked a quick kernel was mostly cold caches and starting threads.
        due = [candidate for candidate in running if candidate.seconds < _QUICK_SECONDS]
        if not running or (not due and _round_seconds(running) > seconds):
            return
        rounds: list[dict[_Candidate, list[float]]] = []
        with self._turn():
            deadline = time.monotonic() + seconds
            for candidate in (candidate for candidate in due if candidate in fresh):
                if sample := self._sample(candidate):
                    candidate.record(sample, 1)
            while running := [c for c in reversed(running) if isinstance(c.outcome, Timed)]:
                if rounds and time.monotonic() + _round_seconds(running) > deadline:
                    break
                rounds.append({candidate: self._sample(candidate) for candidate in running})
        times = steadied([[samples[c] for samples in rounds] for c in running]) if running else []
        for candidate, own in zip(running, times, strict=True):
            candidate.record(own, len(rounds) * candidate.repeats)

    def _sample(self, candidate: _Candidate, again: bool = True) -> list[float]:
        """Empty if it fails."""
        repeats = candidate.repeats
        limit = _FIRST_PATIENCE + _SLOWDOWN * repeats * candidate.seconds
        try:
            if not self._sandbox.has(candidate.library):
                self._sandbox.load(candidate.library, candidate.workspace, candidate.sizes)
            return self._sandbox.run(candidate.library, candidate.statements, repeats, limit)
        except Failure as failure:
            if again and isinstance(failure, Killed):
                return self._sample(candidate, again=False)
            candidate.outcome = Skipped(str(failure))
            return []

    def _fastest(self) -> float:
        return min((candidate.seconds for candidate in self._candidates.values()), default=math.inf)

    def _first_limit(self) -> float:
        operations = sum(max(node.multiply_adds, node.type.size) for node in self.graph.nodes)
        return _FIRST_PATIENCE + operations * 1e-9

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with turn_to_time():
            yield
            if time.monotonic() > self._looked + _LOOK_SECONDS:
                self.loads.append(contention.is_busy(self.builder.threads))
                self._looked = time.monotonic()


def _round_seconds(candidates: Sequence[_Candidate]) -> float:
    return sum(candidate.seconds * candidate.repeats for candidate in candidates)
