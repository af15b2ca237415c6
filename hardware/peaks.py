"""The rates that a machine was measured to reach."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Peaks:
    """Of all threads together, for each nanosecond."""

    multiply_adds: float
    sizes: tuple[int, ...]  # of working sets, in bytes, ascending
    bandwidths: tuple[float, ...]  # bytes read and written, for each of those
    busy: bool

    def bandwidth(self, working_set: int) -> float:
        """That of a set at most half as large, since one that just overflows a cache still finds
        much of itself there."""
        smaller = sum(2 * size <= working_set for size in self.sizes)
        return max(self.bandwidths[max(smaller - 1, 0) :])

    def raised_to(self, other: Peaks) -> Peaks:
        """What the machine has done once, it can do."""
        rate = max(self.multiply_adds, other.multiply_adds)
        bandwidths = tuple(map(max, self.bandwidths, other.bandwidths))
        return Peaks(rate, self.sizes, bandwidths, self.busy and other.busy)
