"""An on-chip tensor with axes before its partition axis: an array of tiles, each made on use."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from tilewright.hardware.accelerator.nki.legacy.tensors import Tensor
from tilewright.hardware.accelerator.nki.names import broken, unsupported


class PartitionSize(int):
    """What `nl.par_dim` marks in a shape."""


@dataclass(frozen=True, eq=False)
class Blocks:
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rank: int  # of the axes that choose a tile
    make: Callable[[], Tensor]
    chosen: tuple[int, ...] = ()
    tiles: dict[tuple[int, ...], Tensor] = field(default_factory=dict)

    def __getitem__(self, key: Any) -> Blocks | Tensor:
        keys = key if type(key) is tuple else (key,)
        outer, inner = keys[: self.rank], keys[self.rank :]
        for axis, (at, extent) in enumerate(zip(outer, self.shape, strict=False)):
            if not isinstance(at, int | np.integer):
                raise _several()
            if not 0 <= at < extent:
                cause = f"the index {at} is outside axis {axis} of size {extent}"
                raise broken(cause, "Stay inside it.")
        chosen, taken = self.chosen + outer, len(outer)
        if taken < self.rank:
            return replace(self, shape=self.shape[taken:], rank=self.rank - taken, chosen=chosen)
        if chosen not in self.tiles:
            self.tiles[chosen] = self.make()
        return self.tiles[chosen][inner]

    def __setitem__(self, key: Any, value: Any) -> None:
        if isinstance(tile := self[key], Blocks):
            raise _several()
        tile.assign(value)


def _several() -> Exception:
    remedy = "Give an integer for each axis before nl.par_dim."
    return unsupported("an access to several tiles at once", remedy)
