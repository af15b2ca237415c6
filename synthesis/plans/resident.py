"""A plan whose tensors stay in a device's memory from its first kernel to its last."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from tilewright.hardware.executable import Device, Tensor
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.ranges import Sizes
from tilewright.synthesis.plans.host import Hosting, host_step
from tilewright.synthesis.plans.plan import Launch, OnHost, Plan, Step


class ResidentPlan:
    """Its weights go to a device when a call first comes from there. Any threads may share it."""

    def __init__(self, plan: Plan, device: Device, hosting: Hosting = host_step) -> None:
        self._plan, self.device, self._hosting = plan, device, hosting
        self._functions = {name: device.function(name, k) for name, k in plan.kernels.items()}
        self._constants: dict[object, dict[int, Tensor]] = {}
        self._sized, self._lock = (
            lru_cache(maxsize=64)(lambda *s: plan.at(dict(s))),
            threading.Lock(),
        )
        self._roots: dict[int, int] = {}
        for step in plan.steps:
            self._roots |= {
                new: self._roots.get(old, old) for new, old in plan.shared(step).items()
            }
        last = {tensor: at for at, step in enumerate(plan.steps) for tensor in step.reads}
        kept = {tensor for _, tensor in plan.outputs}
        self._released = [
            [tensor for tensor in {*step.reads} - kept if last[tensor] == at]
            for at, step in enumerate(plan.steps)
        ]

    def __call__(
        self, inputs: Sequence[Array], results: Sequence[Array], sizes: Sizes
    ) -> list[str]:
        """As a `LoadedPlan` is called, with arrays that are copied there and back."""
        found = self.run([*map(self.device.uploaded, inputs)], sizes)
        for result, tensor in zip(results, found, strict=True):
            result[...] = self.device.downloaded(tensor).view(result.dtype)
        return []

    def run(self, inputs: Sequence[Tensor], sizes: Sizes) -> list[Tensor]:
        """The inputs have the plan's types at these sizes. A result is a new tensor, or the input
        that it updates."""
        plan, place = self._sized(*sizes.items()), inputs[0].device if inputs else None
        values = self._constants_on(place) | {
            b.tensor: x for b, x in zip(plan.inputs, inputs, strict=True)
        }
        foreign = {*values}
        for step, released in zip(plan.steps, self._released, strict=True):
            self._step(step, plan, values, place)
            for tensor in released:
                del values[tensor]
        results, updated = list[Tensor](), dict(plan.inplace)
        for _, tensor in plan.outputs:
            root = self._roots.get(tensor, tensor)
            is_own = len(results) in updated and root == plan.inputs[updated[len(results)]].tensor
            copies = root in foreign and not is_own
            results.append(values[tensor].contiguous().clone() if copies else values[tensor])
            foreign.add(root)
        for result, old in updated.items():
            if results[result] is not inputs[old]:
                results[result] = inputs[old].copy_(results[result])
        return results

    def _constants_on(self, place: object) -> dict[int, Tensor]:
        with self._lock:
            if place not in self._constants:
                plan = self._plan
                read = {t for step in plan.steps for t in step.reads} | {t for _, t in plan.outputs}
                wanted = read.union(*(launch.reads for launch in plan.setup)) & {*plan.weights}
                values = {t: self.device.uploaded(plan.weights[t], place) for t in wanted}
                for launch in plan.setup:
                    self._step(launch, plan, values, place)
                self.device.finish(place)  # later calls may be on other streams
                self._constants[place] = {t: values[t] for t in read & values.keys()}
            return self._constants[place]

    def _step(self, step: Step, plan: Plan, values: dict[int, Tensor], place: object) -> None:
        given, types = (
            [values[tensor] for tensor in step.reads],
            [plan.tensors[t] for t in step.writes],
        )
        if isinstance(step, Launch):
            made = self._functions[step.kernel](given, plan.sizes)
        elif isinstance(step, OnHost):
            arrays = [np.empty(shape, dtype.numpy) for dtype, shape in types]
            dtypes = (plan.tensors[tensor].dtype.numpy for tensor in step.reads)
            operands = zip(map(self.device.downloaded, given), dtypes, strict=True)
            self._hosting(step)([array.view(dtype) for array, dtype in operands], arrays)
            made = [self.device.uploaded(array, place) for array in arrays]
        else:
            made = [given[0].reshape(types[0].shape)]
        values.update(zip(step.writes, made, strict=True))
