"""Makes a kernel fit a memory, by moving out the tiles whose next use is furthest away."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

from tilewright.hardware.accelerator.nki.names import broken
from tilewright.hardware.accelerator.nki.recorder import Issued, Recorder
from tilewright.hardware.accelerator.nki.source_lines import place_of
from tilewright.hardware.accelerator.nki.tiles import Site, Storage, Tile
from tilewright.hardware.isa.memory import Memory

_IN_FLIGHT = 1 / 8  # assumed: the share of a memory that is left for tiles on their way in or out


def spilled(issued: Sequence[Issued], memory: Memory, recorder: Recorder) -> list[Issued]:
    """The instructions, with the copies that spill and reload. A reload makes a new tile."""
    return list(_Spiller(issued, memory, recorder).run())


class _Spiller:
    def __init__(self, issued: Sequence[Issued], memory: Memory, recorder: Recorder) -> None:
        self.issued, self.memory, self.recorder = issued, memory, recorder
        self.uses: defaultdict[Storage, list[int]] = defaultdict(list)  # the next one is last
        for now in reversed(range(len(issued))):
            for storage in self._own(issued[now]):
                self.uses[storage].append(now)
        self.resident: dict[Storage, Storage] = {}  # by a tile, where it is now
        self.saved: dict[Storage, Tile] = {}  # copies that are up to date
        self.furthest: list[tuple[int, int, Storage]] = []  # a heap, with stale entries
        self.order, self.taken = count(), 0

    def _own(self, one: Issued) -> list[Storage]:
        return [s for s in dict.fromkeys(one.storages) if s.kind.memory is self.memory]

    def run(self) -> Iterator[Issued]:
        for now, one in enumerate(self.issued):
            own = self._own(one)
            missing = [storage for storage in own if storage not in self.resident]
            self.taken += sum(storage.kind.footprint for storage in missing)
            yield from self._make_room(now, one.form.site)
            for storage in missing:
                yield from self._reload(storage)
            yield one._replace(storages=tuple(self.resident.get(s, s) for s in one.storages))
            for position in one.form.written:
                self.saved.pop(one.storages[position], None)
            self._advance(own)

    def _make_room(self, now: int, site: Site) -> Iterator[Issued]:
        furthest, size = self.furthest, self.memory.bytes
        while self.taken > size * (1 - _IN_FLIGHT) and furthest and -furthest[0][0] > now:
            yield from self._spill(heapq.heappop(furthest)[-1])
        if self.taken > size:
            cause = f"the tiles of this instruction take {self.taken:,} bytes of each "
            cause += f"{self.memory.name} partition, which has {size:,}"
            raise broken(cause, "Work on smaller tiles.").at(place_of(site))

    def _spill(self, storage: Storage) -> Iterator[Issued]:
        tile, target = _whole(self.resident.pop(storage)), self.recorder.target
        self.taken -= storage.kind.footprint
        if storage not in self.saved:
            below = target.work_memory if self.memory.bank else target.main_memory
            self.saved[storage] = self.recorder.allocate(tile.shape, tile.dtype, below.print)
            self.saved[storage].storage.site = storage.site
            yield self._copy(self.saved[storage], tile, storage.site)

    def _reload(self, storage: Storage) -> Iterator[Issued]:
        self.resident[storage] = storage
        if storage in self.saved:
            self.resident[storage] = Storage(storage.kind, storage.site, storage.assign)
            yield self._copy(_whole(self.resident[storage]), self.saved[storage], storage.site)

    def _copy(self, dst: Tile, src: Tile, site: Site) -> Issued:
        function = "nisa.tensor_copy" if self.memory.bank else "nisa.dma_copy"
        return self.recorder.instruction(function, site, {"dst": dst, "src": src}, spill=True)

    def _advance(self, used: Iterable[Storage]) -> None:
        for storage in used:
            uses = self.uses[storage]
            uses.pop()
            if uses:
                heapq.heappush(self.furthest, (-uses[-1], next(self.order), storage))
            else:
                del self.resident[storage]
                self.taken -= storage.kind.footprint


def _whole(storage: Storage) -> Tile:
    buffer = storage.kind.buffer
    return Tile(storage, 0, buffer.shape, (buffer.row, 1))
