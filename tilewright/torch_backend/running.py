"""Runs a segment's plan on torch's tensors, with its weights prepared once for their values."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from tilewright.program.dtypes import Array
from tilewright.program.errors import InputError
from tilewright.server.models.job import ModelAnswer
from tilewright.synthesis.plans.execution import Runner
from tilewright.synthesis.plans.host import PreparedWeights
from tilewright.torch_backend.segments import Segment

_COMPARED_WHOLE = 4096  # elements
_SAMPLES = 17  # of a larger weight


class Running:
    """Torch shares one graph among the modules of a class, so each set of weights has a runner."""

    def __init__(self, segment: Segment, answer: ModelAnswer) -> None:
        self._plan, self._target = answer.plan, answer.target
        self._count = len(segment.model.inputs)
        self._reads, self._writes = list(segment.reads.values()), list(segment.writes.values())
        self._bound: dict[tuple[int, ...], _Bound] = {}  # by the identities of the weights
        self._lock = threading.Lock()

    def run(self, *tensors: torch.Tensor) -> list[Any]:
        runner = self._runner(tensors[self._count :])
        given = zip(self._reads, tensors[: self._count], strict=False)
        try:
            arrays = runner([layout.array(tensor) for layout, tensor in given])
        except InputError as error:
            if error.code == "bad_array":  # as torch does for an index outside its table
                raise IndexError(str(error)) from None
            raise
        return [layout.tensor(array) for layout, array in zip(self._writes, arrays, strict=True)]

    def _runner(self, weights: Sequence[torch.Tensor]) -> Runner:
        key = tuple(map(id, weights))
        bound = self._bound.get(key)
        if bound is None or not bound.is_current(weights):
            with self._lock:
                self._bound[key] = bound = self._bind(weights, key)
        return bound.runner

    def _bind(self, weights: Sequence[torch.Tensor], key: tuple[int, ...]) -> _Bound:
        layouts = self._reads[self._count :]
        arrays = [layout.array(weight) for layout, weight in zip(layouts, weights, strict=True)]
        prepared = self._plan.weights
        assert isinstance(prepared, PreparedWeights)
        plan = replace(self._plan, weights=prepared.of(dict(enumerate(arrays, self._count))))
        # The prepared weights go with the first of their parameters.
        watches = [weakref.ref(w, lambda _: self._bound.pop(key, None)) for w in weights]
        return _Bound(Runner(plan, self._target), weights, arrays, watches)


class _Bound:
    """Torch counts a tensor's changes, except those through `.data` or NumPy and those of an
    inference tensor. Comparing some of the values finds these, unless they touch only a part."""

    def __init__(
        self,
        runner: Runner,
        weights: Sequence[torch.Tensor],
        arrays: Sequence[Array],
        watches: Sequence[object],
    ) -> None:
        self.runner, self._watches = runner, watches
        self._counted = [not weight.is_inference() for weight in weights]
        self._samples = [_sample(array) for array in arrays]
        self._seen = self._state(weights)

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        return self._state(weights) == self._seen

    def _state(self, weights: Sequence[torch.Tensor]) -> list[tuple[int, int, bytes]]:
        return [
            (weight.data_ptr(), counted and weight._version, sample.tobytes())
            for weight, counted, sample in zip(weights, self._counted, self._samples, strict=True)
        ]


def _sample(array: Array) -> Array:
    """A view. Its step is odd, so that it does not keep to one column."""
    step = 1 if array.size <= _COMPARED_WHOLE else array.size // _SAMPLES | 1
    return array.reshape(-1).view(np.dtype(f"u{array.itemsize}"))[::step]
