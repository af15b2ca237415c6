"""Runs a plan on a caller's arrays, which it checks and converts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.hardware.allocation import aligned, apart
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import Array
from tilewright.synthesis.plans.host import Hosting, host_step
from tilewright.synthesis.plans.loading import LoadedPlan
from tilewright.synthesis.plans.plan import Binding, Plan

_Type = tuple[tuple[int, ...], np.dtype[Any]]


class Outcome(NamedTuple):
    arrays: list[Array]
    out_of_range: list[str]  # functions whose results a device may not match


class Runner:
    """Making one compiles the kernels and prepares the weights. Any threads may then share it.

    Results are fresh arrays, in the dtypes that the plan's ports declare. Steps on the host
    are made by `hosting`."""

    def __init__(self, plan: Plan, target: Target, hosting: Hosting = host_step) -> None:
        self._run = LoadedPlan(plan, target, hosting)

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
        strays = self._run(inputs, results)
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
