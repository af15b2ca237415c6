"""Runs a segment's plan on torch's tensors, with frozen weights prepared once."""

from __future__ import annotations

import math
import operator
import threading
import weakref
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from typing import Generic, NamedTuple, TypeVar

import torch

from tilewright.hardware.allocation import HUGE, ask_for_huge_pages
from tilewright.hardware.backend import backend_of
from tilewright.program.errors import InputError
from tilewright.program.frontends.aten.tensors import Layout
from tilewright.program.ir.ranges import Sizes, resolved
from tilewright.synthesis.driver.compile_model import CompiledModel
from tilewright.synthesis.plans.host import PreparedWeights, host_step
from tilewright.synthesis.plans.loading import LoadedPlan
from tilewright.synthesis.plans.plan import Plan
from tilewright.synthesis.plans.resident import ResidentPlan
from tilewright.torch_backend.segments import Segment

Loaded = TypeVar("Loaded")


class _Layouts(NamedTuple):
    inputs: list[tuple[int, Layout]]
    writes: list[Layout]
    large: list[int]  # of the writes


def _layouts(segment: Segment, *pairs: tuple[str, int]) -> _Layouts:
    reads = [*segment.reads.values()][: len(segment.model.inputs)]
    at_sizes = cache(partial(resolved, sizes=dict(pairs)))  # a cache has many equal tensors
    reads, writes = [*map(at_sizes, reads)], [*map(at_sizes, segment.writes.values())]
    sizes = (math.prod(layout.shape) * layout.dtype.itemsize for layout in writes)
    return _Layouts([*enumerate(reads)], writes, [at for at, n in enumerate(sizes) if n >= HUGE])


class _Runner(Generic[Loaded]):
    """Torch shares one graph among the modules of a class, so each set of weights has a plan."""

    def __init__(self, segment: Segment, plan: Plan, load: Callable[[Plan], Loaded]) -> None:
        self._plan, self._load = plan, load
        self._count = len(segment.model.inputs)
        self._inplace = dict(segment.model.program.graph.inplace)
        self._reads = list(segment.reads.values())
        self._layouts = lru_cache(maxsize=64)(partial(_layouts, segment))
        self._bound: dict[tuple[int, ...], _Bound[Loaded]] = {}  # by the identities of the weights
        self._lock = threading.Lock()

    def _loaded(self, weights: Sequence[torch.Tensor]) -> Loaded:
        bound = self._bound.get(key := tuple(map(id, weights)))
        if bound is None or not bound.is_current(weights):
            with self._lock:
                self._bound[key] = bound = self._bind(weights, key)
        return bound.plan

    def _bind(self, weights: Sequence[torch.Tensor], key: tuple[int, ...]) -> _Bound[Loaded]:
        layouts = self._reads[self._count :]
        arrays = [layout.array(weight) for layout, weight in zip(layouts, weights, strict=True)]
        prepared = self._plan.weights
        assert isinstance(prepared, PreparedWeights)
        plan = replace(self._plan, weights=prepared.of(dict(enumerate(arrays, self._count))))
        # The prepared weights go with the first of their parameters.
        watches = [weakref.ref(w, lambda _: self._bound.pop(key, None)) for w in weights]
        return _Bound(self._load(plan), weights, watches)


class Running(_Runner[LoadedPlan]):
    def __init__(self, segment: Segment, compiled: CompiledModel) -> None:
        super().__init__(
            segment, compiled.plan, lambda p: LoadedPlan(p, compiled.target, host_step)
        )
        self._slices = segment.slices.offsets if len(segment.slices.offsets) > 1 else ()

    def run(self, sizes: Sizes, *tensors: torch.Tensor) -> list[torch.Tensor]:
        """Around a small kernel every step here counts, so it makes no arrays and few calls."""
        plan = self._loaded(tensors[self._count :])
        addresses, copies, results = [], {}, []
        inputs, writes, large = self._layouts(*sizes.items())
        for at, layout in inputs:
            if not (start := layout.start(tensors[at])):
                copies[at] = copy = layout.copy(tensors[at])
                start = copy.data_ptr()
            addresses.append(start)
        for at, layout in enumerate(writes):
            old = self._inplace.get(at)
            results.append(
                result := layout.empty() if old is None else copies.get(old, tensors[old])
            )
            addresses.append(result.data_ptr())
        for at in large:
            ask_for_huge_pages(results[at].data_ptr(), results[at].nbytes)
        try:
            if not self._slices:
                plan.at(addresses, sizes)
            for offsets in self._slices:
                plan.at([*map(operator.add, addresses, offsets)])
        except InputError as error:
            raise _as_torchs(error) from None
        return results


class RunningOnDevice(_Runner[ResidentPlan]):
    """Tensors that are on the GPU stay there, and its kernels run on the current stream."""

    def __init__(self, segment: Segment, compiled: CompiledModel) -> None:
        device = backend_of(compiled.target).device()
        super().__init__(segment, compiled.plan, lambda plan: ResidentPlan(plan, device))

    def run(self, sizes: Sizes, *tensors: torch.Tensor) -> list[torch.Tensor]:
        plan, (inputs, writes, _) = (
            self._loaded(tensors[self._count :]),
            self._layouts(*sizes.items()),
        )
        given = [layout.stored(tensors[at].detach().to(layout.dtype)) for at, layout in inputs]
        try:
            results = plan.run([x if plan.device.holds(x) else x.cuda() for x in given], sizes)
        except InputError as error:
            raise _as_torchs(error) from None
        pairs = zip((x.to(tensors[0].device).contiguous() for x in results), writes, strict=True)
        results = [x.as_strided(layout.shape, layout.strides).detach() for x, layout in pairs]
        for at, old in self._inplace.items():
            is_there = results[at].data_ptr() == tensors[old].data_ptr()
            results[at] = tensors[old] if is_there else results[at]
        return results


def _as_torchs(error: InputError) -> Exception:
    """As torch reports an index outside its table."""
    return IndexError(str(error)) if error.code == "bad_array" else error


class _Bound(Generic[Loaded]):
    """A plan with frozen weights. It may read their memory in place, so it is not current once
    one has moved. Nor is it after a change that torch counts."""

    def __init__(
        self, plan: Loaded, weights: Sequence[torch.Tensor], watches: Sequence[object]
    ) -> None:
        self.plan, self._watches = plan, watches
        self._seen = [
            (at, w.detach(), w.data_ptr(), None if w.is_inference() else w._version)
            for at, w in enumerate(weights)
        ]

    def is_current(self, weights: Sequence[torch.Tensor]) -> bool:
        """An address alone would not do: a new storage may be given one that a move has freed."""
        for at, alias, start, version in self._seen:
            weight = weights[at]
            moved = weight.data_ptr() != start or not weight.is_set_to(alias)
            if moved or (version is not None and weight._version != version):
                return False
        return True
