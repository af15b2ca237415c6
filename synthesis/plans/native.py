"""Runs a plan on this machine's processor, with all but the caller's arrays laid out beforehand."""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from tilewright.hardware.native.allocation import ALIGNMENT, address, aligned, skewed
from tilewright.hardware.native.loading import load
from tilewright.hardware.native.openmp import runtime
from tilewright.hardware.native.printer import workspace_bytes
from tilewright.hardware.target import Target
from tilewright.program.dtypes import Array
from tilewright.synthesis.plans.buffers import allocate
from tilewright.synthesis.plans.host_steps import Hosting
from tilewright.synthesis.plans.plan import Alias, Launch, OnHost, Plan

_BYTE = np.dtype(np.uint8)
_Table = ctypes.Array[ctypes.c_void_p]
_Held = Sequence[Array]  # a call's inputs, then its results


@dataclass
class _Frame:
    """The memory of one call at a time."""

    memory: list[Array]
    stages: list[Callable[[_Held], None]]
    blanks: list[tuple[_Table, int, int]]  # a table, a slot, and whose address it takes


class NativePlan:
    """Each concurrent call has a frame of its own, which later calls use again."""

    def __init__(self, plan: Plan, target: Target, hosting: Hosting) -> None:
        assert target.processor
        self._hosting = hosting
        self._plan, self._threads, self._buffers = plan, target.processor.threads, allocate(plan)
        self._launcher, addresses = load(list(plan.kernels.values()), target)
        self._functions = dict(zip(plan.kernels, addresses, strict=True))
        self._workspaces = {n: workspace_bytes(k, target) for n, k in plan.kernels.items()}
        self._roots: dict[int, int] = {}  # whose memory an alias has
        for alias in (step for step in plan.steps if isinstance(step, Alias)):
            self._roots[alias.writes[0]] = self._root(alias.reads[0])
        self._held, self._copies = self._callers_tensors()
        self._constants = self._set_up()
        self._frames: list[_Frame] = []

    def __call__(self, inputs: Sequence[Array], results: Sequence[Array]) -> None:
        """All are dense and of the plan's types, and no result overlaps another array."""
        try:
            frame = self._frames.pop()
        except IndexError:
            frame = self._frame()
        held = (*inputs, *results)
        try:
            for table, slot, position in frame.blanks:
                table[slot] = address(held[position])
            for stage in frame.stages:
                stage(held)
        finally:
            self._frames.append(frame)

    def _root(self, tensor: int) -> int:
        return self._roots.get(tensor, tensor)

    def _callers_tensors(self) -> tuple[dict[int, int], list[tuple[int, int]]]:
        """The position among a call's arrays of each tensor that lives there; and the results,
        with their positions, that live elsewhere: inputs, weights, and repeats."""
        plan, copies = self._plan, []
        held = {binding.tensor: position for position, binding in enumerate(plan.inputs)}
        for position, (_, tensor) in enumerate(plan.outputs, start=len(plan.inputs)):
            if self._root(tensor) in held or tensor not in self._buffers.of:
                copies.append((tensor, position))
            else:
                held[self._root(tensor)] = position
        return held, copies

    def _set_up(self) -> dict[int, Array]:
        """The weights that steps read, after packing. Those that only packing reads are let go."""
        plan, made = self._plan, dict[int, Array]()

        def dense(tensor: int) -> Array:
            return made[tensor] if tensor in made else _dense(plan.weights[tensor])

        workspace = self._workspace(plan.setup)
        for launch in plan.setup:
            made |= {
                t: aligned(plan.tensors[t].shape, plan.tensors[t].dtype.numpy)
                for t in launch.writes
            }
            arrays = {tensor: dense(tensor) for tensor in (*launch.reads, *launch.writes)}
            self._launch(self._table([launch], arrays, []), address(workspace), ())
        launched = {self._root(t) for s in plan.steps if isinstance(s, Launch) for t in s.reads}
        read = {t for step in plan.steps for t in step.reads} | {t for _, t in plan.outputs}
        return {
            tensor: dense(tensor) if tensor in launched or tensor in made else plan.weights[tensor]
            for tensor in read & {*made, *plan.weights}
        }

    def _frame(self) -> _Frame:
        plan, arrays = self._plan, dict(self._constants)
        starts = list(itertools.accumulate(map(skewed, self._buffers.sizes), initial=0))
        arena = aligned((starts[-1],), _BYTE)
        for tensor, buffer in self._buffers.of.items():
            dtype, shape = plan.tensors[tensor]
            arrays[tensor] = np.ndarray(shape, dtype.numpy, arena, starts[buffer])
        workspace = self._workspace([step for step in plan.steps if isinstance(step, Launch)])
        frame = _Frame([arena, workspace], [], [])
        steps = (step for step in plan.steps if not isinstance(step, Alias))
        for kind, group in itertools.groupby(steps, type):
            run = list(group)
            if kind is Launch:
                table = self._table([s for s in run if isinstance(s, Launch)], arrays, frame.blanks)
                frame.stages.append(partial(self._launch, table, address(workspace)))
            frame.stages += [self._on_host(s, arrays) for s in run if isinstance(s, OnHost)]
        for tensor, position in self._copies:
            frame.stages.append(partial(_copy, self._getter(tensor, arrays), position))
        return frame

    def _workspace(self, launches: Sequence[Launch]) -> Array:
        return aligned((max((self._workspaces[s.kernel] for s in launches), default=0),), _BYTE)

    def _table(
        self,
        launches: Sequence[Launch],
        arrays: Mapping[int, Array],
        blanks: list[tuple[_Table, int, int]],
    ) -> _Table:
        size = sum(2 + len(launch.reads) + len(launch.writes) for launch in launches)
        table, slots = (ctypes.c_void_p * (size + 1))(), itertools.count()
        for launch in launches:
            roots = [self._root(tensor) for tensor in (*launch.reads, *launch.writes)]
            table[next(slots)] = self._functions[launch.kernel]
            table[next(slots)] = len(roots)
            for root in roots:
                if root in self._held:
                    blanks.append((table, next(slots), self._held[root]))
                else:
                    table[next(slots)] = address(arrays[root])
        return table

    def _launch(self, table: _Table, workspace: int, _: _Held) -> None:
        self._launcher(ctypes.addressof(table), workspace, runtime.usable_threads(self._threads))

    def _on_host(self, step: OnHost, arrays: Mapping[int, Array]) -> Callable[[_Held], None]:
        reads, writes = ([self._getter(t, arrays) for t in s] for s in (step.reads, step.writes))
        run = self._hosting(step)
        return lambda held: run([get(held) for get in reads], [get(held) for get in writes])

    def _getter(self, tensor: int, arrays: Mapping[int, Array]) -> Callable[[_Held], Array]:
        root, shape = self._root(tensor), self._plan.tensors[tensor].shape
        if (position := self._held.get(root)) is not None:
            return lambda held: held[position].reshape(shape)
        array = arrays[root].reshape(shape)
        return lambda _: array


def _copy(get: Callable[[_Held], Array], position: int, held: _Held) -> None:
    held[position][...] = get(held)


def _dense(array: Array) -> Array:
    if array.flags.c_contiguous and not address(array) % ALIGNMENT:
        return array
    copy = aligned(array.shape, array.dtype)
    copy[...] = array
    return copy
