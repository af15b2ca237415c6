"""Places the rows of a layered graph from side to side, so that few edges cross or bend."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from math import inf
from random import Random
from statistics import fmean

_GAP = 16
_SWEEPS = 6
_MOST_STARTS, _EFFORT = 12, 1000  # the second is starts times slots
_STRAIGHTNESS = 4  # how much harder a long edge holds its line than a node holds its place


@dataclass(eq=False)
class Slot:
    """A node, or with no width the place where an edge passes through a row."""

    row: int
    width: float = 0
    x: float = 0  # of its middle
    above: list[Slot] = field(default_factory=list)
    below: list[Slot] = field(default_factory=list)


def arrange(rows: Sequence[list[Slot]], trunks: Sequence[Sequence[Slot]]) -> None:
    """Sets each slot's `x`. A trunk is the slots through which one node's long edges pass."""
    _untangle(rows)
    for row in rows:
        _settle(row, [0.0] * len(row))
    for sweep in range(4 * _SWEEPS):
        for row in reversed(rows) if sweep % 2 else rows:
            _settle(row, [_wanted(slot) for slot in row])
    for trunk in sorted(trunks, key=len, reverse=True) * 2:
        _straighten(trunk, rows)


def _untangle(rows: Sequence[list[Slot]]) -> None:
    """Keeps the order with the fewest crossings. A small graph is tried from several starts."""
    starts = min(_MOST_STARTS, 1 + _EFFORT // sum(map(len, rows)))
    _, best = min(_orders(rows, starts), key=lambda order: order[0])
    for row, order in zip(rows, best, strict=True):
        row[:] = order


def _orders(rows: Sequence[list[Slot]], starts: int) -> Iterator[tuple[int, list[list[Slot]]]]:
    """Sorts each row by where its neighbours are, down and up in turn."""
    random = Random(0)
    for _ in range(starts):
        places = {slot: (n + 0.5) / len(row) for row in rows for n, slot in enumerate(row)}
        for sweep in range(_SWEEPS):
            for row in reversed(rows) if sweep % 2 else rows:
                pulls = {slot: (slot.below if sweep % 2 else slot.above) or [slot] for slot in row}
                means = {slot: fmean([places[n] for n in near]) for slot, near in pulls.items()}
                row.sort(key=means.__getitem__)
                places |= {slot: (n + 0.5) / len(row) for n, slot in enumerate(row)}
            yield _crossings(rows, places), [list(row) for row in rows]
        for row in rows:
            random.shuffle(row)


def _crossings(rows: Sequence[list[Slot]], places: Mapping[Slot, float]) -> int:
    total = 0
    for row in rows:
        ends = [end for slot in row for end in sorted(places[n] for n in slot.below)]
        total += sum(earlier > end for n, end in enumerate(ends) for earlier in ends[:n])
    return total


def _wanted(slot: Slot) -> float:
    near = [*slot.above, *slot.below] or [slot]
    weights = [1 if slot.width or other.width else _STRAIGHTNESS for other in near]
    if slot.width:  # a chain of nodes stays straight, and long edges go round it
        weights = [_STRAIGHTNESS if other.width else 1 for other in near]
    return fmean([other.x for other in near], weights)


def _straighten(trunk: Sequence[Slot], rows: Sequence[list[Slot]]) -> None:
    """Moves each stretch of it onto one line, for as far as one line is clear."""
    stretches: list[tuple[float, float, list[Slot]]] = []
    for slot in trunk:
        row = rows[slot.row]
        place = row.index(slot)
        low = row[place - 1].x + row[place - 1].width / 2 + _GAP if place else -inf
        high = row[place + 1].x - row[place + 1].width / 2 - _GAP if row[place + 1 :] else inf
        if stretches and max(low, stretches[-1][0]) <= min(high, stretches[-1][1]) + _GAP / 2:
            other_low, other_high, slots = stretches.pop()
            stretches.append((max(low, other_low), min(high, other_high), [*slots, slot]))
        else:
            stretches.append((low, high, [slot]))
    for low, high, slots in stretches:
        x = min(max(slots[0].above[0].x, low), high)
        for slot in slots:
            slot.x = x


def _settle(row: Sequence[Slot], wanted: Sequence[float]) -> None:
    """The places nearest to those wanted that keep order and gaps: neighbours that would
    overlap are pooled, and move as one."""
    offsets = [0.0, *accumulate((a.width + b.width) / 2 + _GAP for a, b in pairwise(row))]
    pools: list[tuple[float, float, int]] = []  # mean, weight and slots
    for slot, place, offset in zip(row, wanted, offsets, strict=False):
        mean, weight, slots = place - offset, _STRAIGHTNESS if slot.width else 1.0, 1
        while pools and pools[-1][0] > mean:
            other, more, others = pools.pop()
            mean = (mean * weight + other * more) / (weight + more)
            weight, slots = weight + more, slots + others
        pools.append((mean, weight, slots))
    means = (mean for mean, _, slots in pools for _ in range(slots))
    for slot, mean, offset in zip(row, means, offsets, strict=False):
        slot.x = mean + offset
