"""Holds packed weights. Plans of one model, as for a prompt and for a token, share equal ones."""

from __future__ import annotations

from collections.abc import Iterable
from weakref import WeakValueDictionary

import numpy as np

from tilewright.hardware.allocation import aligned, skewed
from tilewright.program.ir.dtypes import Array

_SAMPLE = 256  # bytes by which a weight is looked up, before all are compared
_LEAST_SHARED = 1 << 16  # bytes. A smaller one would keep another plan's memory for little gain.

_alive = WeakValueDictionary[tuple[object, ...], Array]()


class PackedWeights:
    """One block for all, so that they get huge pages. What is never written takes no memory."""

    def __init__(self, sizes: Iterable[int]) -> None:
        self._free = aligned((sum(map(skewed, sizes)),), np.dtype(np.uint8))

    def kept(self, made: Array) -> Array:
        """An equal weight of a living plan, or else a copy in this block."""
        given = made.reshape(-1).view(np.uint8)
        key = made.shape, made.dtype, given[:: -(-given.size // _SAMPLE) | 1].tobytes()
        twin = _alive.get(key) if given.size >= _LEAST_SHARED else None
        if twin is not None and np.array_equal(twin.reshape(-1).view(np.uint8), given):
            return twin
        place = self._free[: given.size]
        place[...] = given
        self._free = self._free[skewed(given.size) :]
        _alive[key] = array = place.view(made.dtype).reshape(made.shape)
        return array
