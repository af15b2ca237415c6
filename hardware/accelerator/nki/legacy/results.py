"""Lets an instruction of the older API write straight to the tile that its result is assigned to.

It is recorded when it is called, with a tile of its own. An assignment records it again with the
real destination, and the first is dropped unless the kernel reads that tile as well."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from tilewright.hardware.accelerator.nki import arithmetic, isa
from tilewright.hardware.accelerator.nki.language import float32, in_sbuf, psum
from tilewright.hardware.accelerator.nki.recorder import active
from tilewright.hardware.accelerator.nki.tiles import Tile
from tilewright.program.errors import InputError

_MATMUL = "nisa.nc_matmul"


class Producer(NamedTuple):
    position: int
    function: str
    arguments: Mapping[str, Any]

    def redirected(self, dst: Tile, accumulate: bool | None = False) -> bool:
        """False if it cannot write there, or if that would change a value."""
        recorder, arguments = active(), {**self.arguments, "dst": dst}
        tiles = [value for value in self.arguments.values() if isinstance(value, Tile)]
        untouched = all(tile.storage.last == self.position for tile in tiles)
        if not untouched or self.arguments["dst"].dtype not in (dst.dtype, float32):
            return False
        try:
            if self.function == _MATMUL:
                stationary, moving = arguments["stationary"], arguments["moving"]
                isa.nc_matmul(dst, stationary, moving, accumulate=accumulate)
            else:
                recorder.issue(self.function, **arguments)
        except InputError:
            return False
        recorder.needless.add(self.position)
        return True

    def accumulated(self, dst: Tile) -> bool:
        """A matmul can add to another's result, or start where there is nothing but zeros."""
        fits = self.function == _MATMUL and dst.buffer == psum
        known = fits and (dst.box in dst.storage.sums or not dst.storage.has_values)
        return known and self.redirected(dst, accumulate=None)


def producer_of(tile: Tile) -> Producer | None:
    """The latest instruction, if it wrote the whole of a new tile and did not read it."""
    recorder = active()
    function, arguments = recorder.latest
    dst = arguments.get("dst")
    if dst is None or dst.storage is not tile.storage or dst.size != tile.size:
        return None
    if "dst" not in recorder.issued[-1].form.overwritten:
        return None
    return Producer(len(recorder.issued) - 1, function, arguments)


def stored(dst: Tile, value: Tile, producer: Producer | None) -> None:
    if dst.size != value.size:
        dst[...] = arithmetic.broadcast_to(value, dst.shape)
    elif not (producer and producer.redirected(dst)):
        dst[...] = value if dst.on_chip else in_sbuf(value)
