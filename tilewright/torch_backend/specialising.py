"""Compiles a graph once for all sizes that torch left symbolic. Where they cannot be ranges of
ours, it is compiled anew for each set of shapes that it meets."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Collection, Hashable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import torch

from tilewright.program.frontends.aten.translation import (
    Translator,
    Values,
    fake_values,
)
from tilewright.program.ir.sizes import NeedsNumber
from tilewright.torch_backend.options import Options
from tilewright.torch_backend.partition import Partition, partition
from tilewright.torch_backend.planning import planned
from tilewright.torch_backend.ranging import Ranging
from tilewright.torch_backend.report import graph_report, summary
from tilewright.torch_backend.rewiring import rewired
from tilewright.torch_backend.running import Running, RunningOnDevice

_log = logging.getLogger("tilewright.torch")


class Specialising:
    """`weights` are the tensors that are frozen."""

    def __init__(
        self, module: torch.fx.GraphModule, weights: Collection[torch.fx.Node], options: Options
    ) -> None:
        self._module, self._weights, self._options = module, weights, options
        self._ranging = Ranging(module.graph, weights)
        self._compiled: dict[Hashable, Callable[..., Any]] = {}
        self._lock, self._warned = threading.Lock(), False

    def run(self, *arguments: Any) -> Any:
        if sizes := (ranging := self._ranging).sizes(arguments):
            if ranged := ranging.call or self._for_ranges(ranging, arguments):
                return ranged(sizes, *arguments)
        elif ranging.open and self._parts(ranging, arguments):
            return self.run(*arguments)
        key = tuple([_signature(arguments[at]) for at in ranging.open]) if ranging.open else ()
        return (self._compiled.get(key) or self._for_new_shapes(key, arguments))(*arguments)

    def _parts(self, ranging: Ranging, arguments: Sequence[Any]) -> bool:
        with self._lock:
            self._ranging = self._ranging.parted(arguments) or self._ranging
            return self._ranging is not ranging

    def _for_ranges(self, ranging: Ranging, arguments: Sequence[Any]) -> Callable[..., Any] | None:
        """None if that would leave more to torch than fixed sizes do."""
        with self._lock:
            if ranging is self._ranging and ranging.sizes(arguments) and not ranging.call:
                with suppress(NeedsNumber):
                    left = (parts := self._partition(ranging.values)).reasons.keys()
                    if not left or left <= self._fixed(arguments).reasons.keys():
                        ranging.call = self._planned(parts)
                if not ranging.call:
                    ranging.give_up()
            return ranging.call

    def _for_new_shapes(self, key: Hashable, arguments: Sequence[Any]) -> Callable[..., Any]:
        with self._lock:
            if key not in self._compiled and len(self._compiled) < self._options.max_shapes:
                self._compiled[key] = partial(self._planned(self._fixed(arguments)), {})
            if key not in self._compiled and not self._warned:
                self._warned = True
                _log.warning(
                    "Tilewright has compiled a graph for %d sets of shapes, and leaves any more to "
                    "torch. Pad the inputs to a few sizes, or raise the option `max_shapes`.",
                    len(self._compiled),
                )
            return self._compiled.get(key, self._module.forward)

    def _fixed(self, arguments: Sequence[Any]) -> Partition:
        return self._partition(fake_values(self._module, arguments))

    def _partition(self, values: Values) -> Partition:
        tensors = (value for value in values.values() if isinstance(value, torch.Tensor))
        gpus = (t.device for t in tensors if t.is_cuda and self._options.has_device)
        translator = Translator(values, place=next(gpus, torch.device("cpu")))
        return partition(self._module.graph, translator, self._weights)

    def _planned(self, parts: Partition) -> Callable[..., Any]:
        reported = bool(self._options.report) or _log.isEnabledFor(logging.INFO)
        on_device = self._options.has_device
        models = [s.model if on_device else s.slices.model for s in parts.segments]
        plans = planned(models, self._options, reported)
        report = graph_report(parts, plans, self._weights)
        if _log.isEnabledFor(logging.INFO):
            _log.info("%s", summary(report))
        if self._options.report:
            self._options.report(report)
        running = RunningOnDevice if on_device else Running
        calls = [running(*pair).run for pair in zip(parts.segments, plans, strict=True)]
        return rewired(self._module, parts, calls)


def _signature(argument: Any) -> Hashable:
    if isinstance(argument, torch.Tensor):
        return argument.shape, argument.stride() if argument.layout is torch.strided else None
    return repr(argument)
