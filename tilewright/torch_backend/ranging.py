"""Decides which of torch's symbolic sizes are one range, and reads them from a call."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from tilewright.program.errors import InputError
from tilewright.program.frontends.aten.symbols import equate, shape_of
from tilewright.program.frontends.aten.tensors import Layout, objection
from tilewright.program.frontends.aten.translation import traced_values
from tilewright.program.ir.ranges import Sizes, dims_in, origins, sizes_of
from tilewright.program.ir.sizes import Size


class Ranging:
    """Torch gives each tensor of a cache a length of its own. Symbols that have always been equal,
    on the same axis of equal tensors, are one range here, so that layers share their kernels.

    `kinds` is equal for those, by the position of each symbol among the arguments."""

    def __init__(
        self,
        graph: torch.fx.Graph,
        weights: Collection[torch.fx.Node],
        kinds: Mapping[int, Hashable] | None = None,
    ) -> None:
        self._graph, self._weights = graph, weights
        inputs = graph.find_nodes(op="placeholder")
        given = [node.meta.get("val") for node in inputs]
        # Torch's guards hold everything else as it was traced.
        self.open = [at for at, value in enumerate(given) if _is_symbolic(value)]
        self._kinds = _first_kinds(given) if kinds is None else kinds
        groups = defaultdict(list)
        for at, kind in self._kinds.items():
            groups[kind].append(given[at])
        equate(groups.values())
        self.values = traced_values(graph) if self.open else {}
        self._reader = self._size_reader([inputs[at] for at in self.open])
        self.call: Callable[..., Any] | None = None  # once it is compiled

    def sizes(self, arguments: Sequence[Any]) -> Sizes | None:
        """None if the ranges do not serve this call."""
        return self._reader(*[_shape(arguments[at]) for at in self.open]) if self._reader else None

    def give_up(self) -> None:
        self._reader = None

    def parted(self, arguments: Sequence[Any]) -> Ranging | None:
        """With more ranges, if this call tells apart some symbols that were one."""
        kinds = {at: (kind, arguments[at]) for at, kind in self._kinds.items()}
        more = len({*kinds.values()}) > len({*self._kinds.values()})
        return Ranging(self._graph, self._weights, kinds) if more else None

    def _size_reader(self, opened: Sequence[torch.fx.Node]) -> Callable[..., Sizes | None] | None:
        """None unless the arguments tell every size in the graph, and no weight has one."""
        values = self.values
        if not opened or any(node not in values or node in self._weights for node in opened):
            return None
        wanted = [shape_of(v) if isinstance(v := values[n], torch.Tensor) else (v,) for n in opened]
        leaves = tree_leaves([*values.values()])
        layouts = [Layout.of(t) for t in leaves if isinstance(t, torch.Tensor) and not objection(t)]
        used = dims_in([layouts, [leaf for leaf in leaves if type(leaf) is Size]])
        if not {*used} <= origins(wanted).keys():
            return None
        return lru_cache(maxsize=256)(partial(_within_ranges, wanted))


def _first_kinds(given: Sequence[Any]) -> dict[int, Hashable]:
    places: dict[object, Hashable] = {}
    for tensor in (v for v in given if isinstance(v, torch.Tensor) and not objection(v)):
        seen = tuple(n.node.hint if type(n) is torch.SymInt else n for n in tensor.shape)
        for axis, size in enumerate(tensor.shape):
            if type(size) is torch.SymInt and size.node.expr.is_Symbol and None not in seen:
                places.setdefault(size.node.expr, (seen, axis))
    symbols = {at: value.node.expr for at, value in enumerate(given) if type(value) is torch.SymInt}
    return {at: places[symbol] for at, symbol in symbols.items() if symbol in places}


def _shape(argument: Any) -> tuple[int, ...]:
    return tuple(argument.shape) if isinstance(argument, torch.Tensor) else (argument,)


def _within_ranges(wanted: Sequence[tuple[int, ...]], *given: tuple[int, ...]) -> Sizes | None:
    with suppress(InputError):
        distinct, shapes = zip(*dict.fromkeys(zip(wanted, given, strict=True)), strict=True)
        return sizes_of(distinct, shapes, [""] * len(shapes))
    return None


def _is_symbolic(value: object) -> bool:
    if isinstance(value, torch.Tensor):
        sizes = (*value.shape, *(value.stride() if value.layout is torch.strided else ()))
        return not all(type(size) is int for size in sizes)
    return isinstance(value, torch.SymInt | torch.SymFloat | torch.SymBool)
