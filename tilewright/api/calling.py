"""Makes a plan, of one program or of a model, into a Python function."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tilewright.api.arrays import Signature, range_warning, widened
from tilewright.api.tensors import call_on_device
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.ir.ranges import dims_in
from tilewright.synthesis.driver.compile import Compiled
from tilewright.synthesis.plans.execution import Runner
from tilewright.synthesis.plans.plan import Plan, program_plan, with_constants
from tilewright.synthesis.plans.storage import fitted


def runnable(compiled: Compiled) -> tuple[Plan, Target]:
    """The kernel may be from another machine."""
    job = compiled.job
    plan = program_plan(job.program, compiled.winner)
    plan = plan.at(job.sizes) if job.sizes else plan
    return plan, fitted(plan, job.target, compiled.report, job.policy.threads)


class Callee:
    """`function` is the name of a program, and None for a model."""

    def __init__(self, plan: Plan, target: Target, function: str | None, as_tuple: bool) -> None:
        self._plan, self._target, self._as_tuple = plan, target, as_tuple
        self._signature, self._runner = Signature.of_plan(plan, function), Runner(plan, target)
        self._takes_out = "out" not in self._signature.names

    def __call__(self, /, *positional: object, **named: Any) -> Any:
        return self.call(positional, named)

    def call(self, positional: Sequence[object], named: dict[str, Any]) -> Any:
        out, names = named.pop("out", None) if self._takes_out else None, self._signature.names
        if out is not None and not isinstance(out, tuple | list):
            out = (out,)
        resident, outcome = self._runner.resident, None
        if resident and any(map(resident.device.holds, (*positional, *named.values()))):
            ordered = self._signature.in_order(positional, named)
            tensors = call_on_device(resident, self._plan, self._signature, ordered, out)
            return tuple(tensors) if self._as_tuple else tensors[0]
        if out is None and len(positional) + len(named) == len(names):
            rest = map(named.get, names[len(positional) :]) if named else ()
            outcome = self._runner.run_if_ready((*positional, *rest))
        for _, old in self._plan.inplace:
            given = positional[old] if old < len(positional) else named.get(names[old])
            self._signature.require_updatable(old, given)
        arrays, out_of_range = outcome or self._runner.run(
            self._signature.of_call(positional, named), out
        )
        if out_of_range:
            warnings.warn(range_warning(out_of_range), RuntimeWarning, stacklevel=3)
        if self._target.timing == "simulated" and out is None:
            updated = dict(self._plan.inplace)
            arrays = [array if at in updated else widened(array) for at, array in enumerate(arrays)]
        return tuple(arrays) if self._as_tuple else arrays[0]

    def bound(self, named: Mapping[str, object]) -> Callable[..., Any]:
        """An array whose shape has run-time sizes is only copied, and given to each call."""
        signature, plan = self._signature, self._plan
        signature.check_names(named, (), surplus=False)
        if resident := self._runner.resident:
            device = resident.device
            named = {n: device.downloaded(x) if device.holds(x) else x for n, x in named.items()}
        for name in {signature.names[old] for _, old in plan.inplace}.intersection(named):
            cause = f"{name} is updated in place, so a copy of it cannot be bound"
            raise InputError("bad_argument", cause, "Give it to each call.")
        copies = {
            tensor: np.array(signature.argument(position, named[port.name]), order="C")
            for position, (port, tensor) in enumerate(plan.inputs)
            if port.name in named
        }
        sized = {
            p.name: copies.pop(t)
            for p, t in plan.inputs
            if t in copies and dims_in(plan.tensors[t])
        }
        callee = Callee(
            with_constants(plan, copies), self._target, signature.function, self._as_tuple
        )
        return callee._given(sized) if sized else callee

    def _given(self, arrays: Mapping[str, object]) -> Callable[..., Any]:
        rest = [name for name in self._signature.names if name not in arrays]

        def call(*positional: object, **named: Any) -> Any:
            first, others = dict(zip(rest, positional, strict=False)), named.keys() - {"out"}
            self._signature.check_names(others, {*arrays, *first}, len(positional) > len(first))
            return self.call((), {**arrays, **first, **named})

        return call
