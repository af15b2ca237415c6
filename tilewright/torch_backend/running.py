"""Runs a segment's plan on torch's tensors, with frozen weights prepared once."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Sequence
from dataclasses import replace

import torch

from tilewright.program.errors import InputError
from tilewright.program.frontends.aten.tensors import Layout
from tilewright.synthesis.driver.compile_model import CompiledModel
from tilewright.synthesis.plans.execution import Runner
from tilewright.synthesis.plans.host import PreparedWeights
from tilewright.torch_backend.segments import Segment


class Running:
    """Torch shares one graph among the modules of a class, so each set of weights has a runner."""

    def __init__(self, segment: Segment, compiled: CompiledModel) -> None:
        self._plan, self._target = compiled.plan, compiled.target
        self._count = len(segment.model.inputs)
        self._reads, self._writes = list(segment.reads.values()), list(segment.writes.values())
        self._bound: dict[tuple[int, ...], _Bound] = {}  # by the identities of the weights
        self._lock = threading.Lock()

    def run(self, *tensors: torch.Tensor) -> list[torch.Tensor]:
        runner = self._runner(tensors[self._count :])
        given = zip(self._reads, tensors[: self._count], strict=False)
        results = [layout.empty() for layout in self._writes]
        out = list(map(Layout.array, self._writes, results))
        try:
            runner.run([layout.array(tensor) for layout, tensor in given], out)
        except InputError as error:
            if error.code == "bad_array":  # as torch does for an index outside its table
                raise IndexError(str(error)) from None
            raise
        return results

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
        return _Bound(Runner(plan, self._target), weights, watches)


class _Bound:
    """A runner for frozen weights. It may read their memory in place, so it is not current once
    one has moved. Nor is it after a change that torch counts."""

    def __init__(
        self, runner: Runner, weights: Sequence[torch.Tensor], watches: Sequence[object]
    ) -> None:
        self.runner, self._watches = runner, watches
        self._aliases = [weight.detach() for weight in weights]
        self._counted = [not weight.is_inference() for weight in weights]
        self._seen = self._state(weights)

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        """An address alone would not do: a new storage may be given one that a move has freed."""
        same_storage = all(map(torch.Tensor.is_set_to, weights, self._aliases))
        return same_storage and self._state(weights) == self._seen

    def _state(self, weights: Sequence[torch.Tensor]) -> list[tuple[int, int]]:
        return [
            (weight.data_ptr(), counted and weight._version)
            for weight, counted in zip(weights, self._counted, strict=True)
        ]
