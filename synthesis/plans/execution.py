"""Runs a plan on a caller's arrays, which it checks and converts."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tilewright.hardware.allocation import aligned, apart
from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.ranges import Sizes, resolved, sizes_of
from tilewright.synthesis.plans.host import Hosting, host_step
from tilewright.synthesis.plans.loading import LoadedPlan
from tilewright.synthesis.plans.plan import Binding, Plan
from tilewright.synthesis.plans.resident import ResidentPlan

_Type = tuple[tuple[int, ...], np.dtype[Any]]


class Outcome(NamedTuple):
    arrays: list[Array]
    out_of_range: list[str]  # functions whose results a device may not match


class _Call(NamedTuple):
    """The types of a call's arrays at its sizes."""

    sizes: Sizes
    inputs: list[_Type]
    results: list[_Type]
    declared: list[_Type]


class Runner:
    """Making one compiles the kernels and prepares the weights. Any threads may then share it.

    Results are fresh arrays, in the dtypes that the plan's ports declare. Steps on the host
    are made by `hosting`."""

    def __init__(self, plan: Plan, target: Target, hosting: Hosting = host_step) -> None:
        backend = backend_of(target)
        self.resident = (
            ResidentPlan(plan, backend.device(), hosting) if backend.has_device else None
        )
        self._run = self.resident or LoadedPlan(plan, target, hosting)
        self._inplace, self._names = dict(plan.inplace), [port.name for port, _ in plan.inputs]
        self._fixed = None if plan.dims else _call_of(plan, {})
        self._sized = lru_cache(maxsize=256)(partial(_sized_call, plan))
        self._told = lru_cache(maxsize=256)(lambda *sizes: _call_of(plan, dict(sizes)))

        def converts(bindings: Sequence[Binding]) -> bool:
            return any(port.numpy != plan.tensors[t].dtype.numpy for port, t in bindings)

        self._converts = converts(plan.outputs)
        self._checks = converts(plan.inputs) or bool(plan.inplace)

    def __call__(self, arrays: Sequence[Array]) -> list[Array]:
        return self.run(arrays).arrays

    def run(self, arrays: Sequence[Array], out: Sequence[Array] | None = None) -> Outcome:
        """An input is copied only if it is not dense, or is of another dtype."""
        return self._checked(self._fixed or self._sized(*(a.shape for a in arrays)), arrays, out)

    def run_at(self, arrays: Sequence[Array], sizes: Sizes) -> Outcome:
        """For a part of a graph, whose own inputs may not tell all of its sizes."""
        return self._checked(self._fixed or self._told(*sizes.items()), arrays, None)

    def _checked(
        self, call: _Call, arrays: Sequence[Array], out: Sequence[Array] | None
    ) -> Outcome:
        inputs = [
            array if _fits(array, *wanted) else _dense(array, *wanted)
            for array, wanted in zip(arrays, call.inputs, strict=True)
        ]
        if out is not None:
            _check_out(out, call.declared, arrays, self._inplace)
        if not self._inplace:
            return self._outcome(call, inputs, out)
        outcome = self._outcome(call, self._apart(arrays, inputs), out)
        for result, old in self._inplace.items():
            if inputs[old] is not arrays[old]:
                arrays[old][...] = inputs[old]
            outcome.arrays[result] = arrays[old]
        return outcome

    def _apart(self, arrays: Sequence[Array], inputs: Sequence[Array]) -> list[Array]:
        """An input that overlaps an updated one is read from a copy."""
        found, updated = list(inputs), self._inplace.values()
        for old in updated:
            if not arrays[old].flags.writeable:
                cause = f"{self._names[old]} is updated in place, but its array is read-only"
                raise InputError("bad_array", cause, "Give a writable array.")
            for at, other in enumerate(arrays):
                if at in updated and at != old and np.shares_memory(arrays[old], other):
                    cause = (
                        f"{self._names[old]} and {self._names[at]} are both updated, and overlap"
                    )
                    raise InputError("bad_array", cause, "Give each memory of its own.")
                if at not in updated and np.may_share_memory(inputs[old], found[at]):
                    found[at] = found[at].copy()
        return found

    def run_if_ready(self, given: Sequence[Any]) -> Outcome | None:
        """The short way, for arrays of fixed sizes that need no conversion. None for others."""
        if not (call := self._fixed) or len(given) != len(call.inputs) or self._checks:
            return None
        for array, (shape, dtype) in zip(given, call.inputs, strict=False):
            if type(array) is not np.ndarray or not _fits(array, shape, dtype):
                return None
        return self._outcome(call, given, None)

    def _outcome(
        self, call: _Call, inputs: Sequence[Array], out: Sequence[Array] | None
    ) -> Outcome:
        direct = None if self._converts else out
        if direct:
            results = list(direct)
        else:
            fresh = (kind for at, kind in enumerate(call.results) if at not in self._inplace)
            results = apart(fresh, inputs)
        for at, old in sorted(self._inplace.items()):
            results[at : at + bool(direct)] = [inputs[old]]
        strays = self._run(inputs, results, call.sizes)
        if self._converts:
            final = out or [aligned(*wanted) for wanted in call.declared]
            for target, result in zip(final, results, strict=True):
                np.copyto(target, result, "unsafe")
            results = list(final)
        return Outcome(results, strays)


def _sized_call(plan: Plan, *shapes: tuple[int, ...]) -> _Call:
    wanted = [plan.tensors[tensor].shape for _, tensor in plan.inputs]
    return _call_of(plan, sizes_of(wanted, shapes, [port.name for port, _ in plan.inputs]))


def _call_of(plan: Plan, sizes: Sizes) -> _Call:
    def types(bindings: Sequence[Binding]) -> list[_Type]:
        tensors = resolved([plan.tensors[tensor] for _, tensor in bindings], sizes)
        return [(shape, dtype.numpy) for dtype, shape in tensors]

    results = types(plan.outputs)
    pairs = zip(results, plan.outputs, strict=True)
    return _Call(
        sizes, types(plan.inputs), results, [(s, port.numpy) for (s, _), (port, _) in pairs]
    )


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


def _check_out(
    out: Sequence[Array],
    wanted: Sequence[_Type],
    inputs: Sequence[Array],
    inplace: Mapping[int, int],
) -> None:
    if len(out) != len(wanted):
        cause = f"`out` has {len(out)} arrays, for {len(wanted)} results"
        raise InputError("bad_array", cause, "Give one for each result.")
    for number, (array, (shape, dtype)) in enumerate(zip(out, wanted, strict=True)):
        if number in inplace:
            if array is inputs[inplace[number]]:
                continue
            cause = f"`out` cannot hold result {number}, which is updated in place"
            raise InputError("bad_array", cause, "Give its argument's array there.")
        if not (
            isinstance(array, np.ndarray) and _fits(array, shape, dtype) and array.flags.writeable
        ):
            remedy = f"Give a writable, C-contiguous array of {dtype}{list(shape)}."
            raise InputError("bad_array", f"`out` cannot hold result {number}", remedy)
        for other in (*inputs, *out[:number]):
            if np.may_share_memory(array, other):
                cause = f"`out` for result {number} overlaps an argument or another result"
                raise InputError("bad_array", cause, "Give each result memory of its own.")
