"""Finds each `memset` that is overwritten before any of it is read. AWS's compiler drops those."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping

from tilewright.hardware.accelerator.nki.patterns import merged
from tilewright.hardware.accelerator.nki.tiles import Box, Storage, Tile


class DeadStores:
    def __init__(self) -> None:
        self.dead: set[int] = set()
        self._unread: dict[Storage, dict[int, list[Box]]] = {}  # what is left of each memset

    def fill(self, now: int, tile: Tile) -> None:
        self._unread.setdefault(tile.storage, {})[now] = [tile.box]

    def use(self, arguments: Mapping[str, object], overwritten: Collection[str]) -> None:
        """An instruction reads its operands before it writes any."""
        tiles = [(key, tile) for key, tile in arguments.items() if type(tile) is Tile]
        for base in (tile.storage.base for _, tile in tiles if tile.storage.base):
            self.dead -= self._unread.pop(base, {}).keys()  # boxes in two dtypes do not compare
        watched = [(key, tile) for key, tile in tiles if self._unread.get(tile.storage)]
        for key, tile in watched:
            if key not in overwritten:
                self._read(tile)
        for key, tile in watched:
            if key in overwritten and _is_dense(tile):
                self._overwrite(tile)

    def _read(self, tile: Tile) -> None:
        fills, box = self._unread[tile.storage], tile.box
        for fill in [fill for fill, rest in fills.items() if any(map(box.meets, rest))]:
            del fills[fill]
            self.dead.discard(fill)

    def _overwrite(self, tile: Tile) -> None:
        fills, box = self._unread[tile.storage], tile.box
        for fill in [fill for fill, rest in fills.items() if any(map(box.meets, rest))]:
            self.dead.add(fill)  # until the rest of it is read
            fills[fill] = [part for old in fills[fill] for part in _without(old, box)]
            if not fills[fill]:
                del fills[fill]


def _is_dense(tile: Tile) -> bool:
    """Whether it has every element of its box."""
    free = merged(sorted(((abs(stride), n) for stride, n in tile.pattern[1:]), reverse=True))
    return free == merged([(1, math.prod(tile.shape[1:]))])


def _without(box: Box, hole: Box) -> list[Box]:
    if not box.meets(hole):
        return [box]
    top, bottom = max(box.top, hole.top), min(box.bottom, hole.bottom)
    parts = (
        box._replace(bottom=top - 1),
        box._replace(top=bottom + 1),
        Box(top, bottom, box.left, hole.left - 1),
        Box(top, bottom, hole.right + 1, box.right),
    )
    return [part for part in parts if part.top <= part.bottom and part.left <= part.right]
