"""Runs a plan, in the buffers that it gives its tensors: natively, or else on the simulator."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.hardware.execution import execute
from tilewright.hardware.native.allocation import aligned, apart
from tilewright.hardware.target import Target
from tilewright.program.dtypes import Array
from tilewright.program.errors import InputError
from tilewright.synthesis.plans.buffers import allocate
from tilewright.synthesis.plans.host_steps import Hosting, host_step
from tilewright.synthesis.plans.plan import Alias, Binding, Launch, Plan

_Type = tuple[tuple[int, ...], np.dtype[Any]]


class Outcome(NamedTuple):
    arrays: list[Array]
    out_of_range: list[str]  # functions whose results a device may not match


class Runner:
    """Making one compiles the kernels and prepares the weights. Any threads may then share it.

    Results are fresh arrays, in the dtypes that the plan's ports declare. A native plan's steps
    on the host are made by `hosting`."""

    def __init__(self, plan: Plan, target: Target, hosting: Hosting = host_step) -> None:
        self._run: Callable[[Sequence[Array], Sequence[Array]], list[str] | None]
        if target.processor:
            from tilewright.synthesis.plans.native import NativePlan  # it loads the C printer

            self._run = NativePlan(plan, target, hosting)
        else:
            self._run = _SimulatedPlan(plan, target)

        def types(bindings: Sequence[Binding]) -> list[_Type]:
            return [(plan.tensors[t].shape, plan.tensors[t].dtype.numpy) for _, t in bindings]

        self._inputs, self._results = types(plan.inputs), types(plan.outputs)
        ports = zip(self._results, plan.outputs, strict=True)
        self._declared = [(shape, port.numpy) for (shape, _), (port, _) in ports]
        self._converts = self._declared != self._results
        given = zip(plan.inputs, self._inputs, strict=True)
        self._carries = any(port.numpy != dtype for (port, _), (_, dtype) in given)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return self.run(arrays).arrays

    def run(self, arrays: Sequence[Array], out: Sequence[Array] | None = None) -> Outcome:
        """An input is copied only if it is not dense, or is of another dtype."""
        inputs = [
            array if _fits(array, *wanted) else _dense(array, *wanted)
            for array, wanted in zip(arrays, self._inputs, strict=True)
        ]
        if out is not None:
            _check_out(out, self._declared, arrays)
        return self._outcome(inputs, out)

    def run_if_ready(self, given: Sequence[Any]) -> Outcome | None:
        """The short way, for arrays that need no conversion. None if these do."""
        if len(given) != len(self._inputs) or self._carries:
            return None
        for array, (shape, dtype) in zip(given, self._inputs, strict=False):
            if type(array) is not np.ndarray or not _fits(array, shape, dtype):
                return None
        return self._outcome(given, None)

    def _outcome(self, inputs: Sequence[Array], out: Sequence[Array] | None) -> Outcome:
        direct = None if self._converts else out
        results = list(direct) if direct else apart(self._results, inputs)
        strays = self._run(inputs, results) or []
        if self._converts:
            final = out or [aligned(*wanted) for wanted in self._declared]
            for target, result in zip(final, results, strict=True):
                np.copyto(target, result, "unsafe")
            results = list(final)
        return Outcome(results, strays)


def run_plan(plan: Plan, target: Target, arrays: Sequence[Array]) -> Outcome:
    """Once. `arrays` have the shapes of the plan's inputs."""
    return Runner(plan, target).run(arrays)


def _fits(array: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    flags = array.flags
    return array.shape == shape and array.dtype == dtype and flags.c_contiguous and flags.aligned


def _dense(array: Array, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Array:
    if array.shape != shape:
        cause = f"an array has shape {list(array.shape)}, not {list(shape)}"
        raise InputError("bad_array", cause, "Reshape the array, or optimize for its sizes.")
    copy = aligned(shape, dtype)
    with np.errstate(all="ignore"):
        copy[...] = array
    return copy


def _check_out(out: Sequence[Array], wanted: Sequence[_Type], inputs: Sequence[Array]) -> None:
    if len(out) != len(wanted):
        cause = f"`out` has {len(out)} arrays, for {len(wanted)} results"
        raise InputError("bad_array", cause, "Give one for each result.")
    for number, (array, (shape, dtype)) in enumerate(zip(out, wanted, strict=True)):
        if not (
            isinstance(array, np.ndarray) and _fits(array, shape, dtype) and array.flags.writeable
        ):
            remedy = f"Give a writable, C-contiguous array of {dtype}{list(shape)}."
            raise InputError("bad_array", f"`out` cannot hold result {number}", remedy)
        for other in (*inputs, *out[:number]):
            if np.may_share_memory(array, other):
                cause = f"`out` for result {number} overlaps an argument or another result"
                raise InputError("bad_array", cause, "Give each result memory of its own.")


class _SimulatedPlan:
    def __init__(self, plan: Plan, target: Target) -> None:
        self._plan, self._target, self._buffers = plan, target, allocate(plan)
        weights: Any = plan.weights  # a chain writes only to its first map
        self._constants, self._strays = ChainMap[int, Array]({}, weights), set[str]()
        for launch in plan.setup:
            for tensor in launch.writes:
                dtype, shape = plan.tensors[tensor]
                self._constants[tensor] = np.empty(shape, dtype.numpy)
            self._strays |= self._launch(launch, self._constants)

    def __call__(self, inputs: Sequence[Array], results: Sequence[Array]) -> list[str]:
        plan, strays = self._plan, set(self._strays)
        memory = [np.empty(size, np.uint8) for size in self._buffers.sizes]
        given = zip(plan.inputs, inputs, strict=True)
        values = self._constants.new_child({tensor: array for (_, tensor), array in given})
        for step in plan.steps:
            if isinstance(step, Alias):
                shape = plan.tensors[step.writes[0]].shape
                values[step.writes[0]] = values[step.reads[0]].reshape(shape)
                continue
            for tensor in step.writes:
                dtype, shape = plan.tensors[tensor]
                values[tensor] = np.ndarray(shape, dtype.numpy, memory[self._buffers.of[tensor]])
            if isinstance(step, Launch):
                strays |= self._launch(step, values)
            else:
                host_step(step)([values[t] for t in step.reads], [values[t] for t in step.writes])
        for result, (_, tensor) in zip(results, plan.outputs, strict=True):
            result[...] = values[tensor]
        return sorted(strays)

    def _launch(self, launch: Launch, values: ChainMap[int, Array]) -> set[str]:
        given = [values[tensor] for tensor in launch.reads]
        execution = execute(self._plan.kernels[launch.kernel], self._target, given)
        with np.errstate(all="ignore"):
            for tensor, result in zip(launch.writes, execution.outputs, strict=True):
                values[tensor][...] = result.reshape(values[tensor].shape)
        return set(execution.out_of_range)
