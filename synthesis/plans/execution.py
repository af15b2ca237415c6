"""Runs a plan: its own kernels on the simulator, in the buffers that the plan gives them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tilewright.hardware.execution import execute
from tilewright.hardware.target import Target
from tilewright.program.dtypes import Array
from tilewright.program.errors import InputError
from tilewright.synthesis.plans.buffers import allocate
from tilewright.synthesis.plans.host import run_on_host
from tilewright.synthesis.plans.plan import Alias, Launch, OnHost, Plan


class Outcome(NamedTuple):
    arrays: list[Array]
    out_of_range: list[str]  # functions whose results a device may not match


def run_plan(plan: Plan, target: Target, arrays: Sequence[Array]) -> Outcome:
    """`arrays` have the types of the plan's inputs."""
    buffers, strays = allocate(plan), set[str]()
    memory = [np.empty(size, np.uint8) for size in buffers.sizes]
    inputs = {binding.tensor: array for binding, array in zip(plan.inputs, arrays, strict=True)}
    weights: Any = plan.weights  # a chain writes only to its first map
    values = ChainMap(inputs, weights)
    for step in plan.steps:
        given = [values[tensor] for tensor in step.reads]
        if isinstance(step, Alias):
            values[step.writes[0]] = given[0].reshape(plan.tensors[step.writes[0]].shape)
            continue
        if isinstance(step, Launch):
            execution = execute(plan.kernels[step.kernel], target, given)
            results = execution.outputs
            strays |= execution.out_of_range
        else:
            results = _on_host(step, given)
        for tensor, result in zip(step.writes, results, strict=True):
            dtype, shape = plan.tensors[tensor]
            values[tensor] = np.ndarray(shape, dtype.numpy, memory[buffers.of[tensor]].data)
            with np.errstate(all="ignore"):
                values[tensor][...] = result.reshape(shape)
    return Outcome([np.array(values[output.tensor]) for output in plan.outputs], sorted(strays))


def _on_host(step: OnHost, given: Sequence[Array]) -> list[Array]:
    try:
        return [np.asarray(result) for result in run_on_host(step.graph, given)]
    except IndexError as error:
        remedy = (
            "Keep every index, such as a token's number, inside the table that it selects from."
        )
        raise InputError("bad_array", f"{step.label}: {error}", remedy) from None
