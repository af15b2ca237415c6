"""Takes a device's times into the cache."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tilewright.hardware.target import Target
from tilewright.server.store import listing
from tilewright.server.store.cache.sql import drop, loaded, swap
from tilewright.server.store.database import Database
from tilewright.synthesis.driver.cache import key_of
from tilewright.synthesis.results.reranking import Reranked, reranked
from tilewright.synthesis.results.times import KernelTimes
from tilewright.synthesis.results.winner import kernel_id

_ABSENT = "the cache does not have it. It was made with --no-cache or another cache, or was pruned"
_OUTDATED = "its winner is for another version of the optimizer, or of the target"
_REPLACED = "another search has replaced its winner"


@dataclass(frozen=True)
class Taken:
    """What became of one winner. Only one that is `measured` has a time."""

    name: str
    outcome: Literal["measured", "untimed", "removed", "unknown"]
    reason: str | None = None
    time_us: float | None = None
    first: str | None = None  # the file that the first kernel had before
    dropped: list[Mapping[str, str]] = field(default_factory=list)


def take(database: Database, times: KernelTimes, target: Target) -> Taken:
    entry, outcomes = listing.cache_entry(database, times.key), {c.id: c for c in times.candidates}
    if not (entry and (winner := loaded(database, entry.winner))):
        return Taken(times.name, "unknown", _ABSENT)
    if key_of(winner, target).digest != times.key:
        return Taken(times.name, "unknown", _OUTDATED)
    if outcomes.keys().isdisjoint(map(kernel_id, winner.ranked)):
        return Taken(times.name, "unknown", _REPLACED)
    if all(one.status == "failed" for one in times.candidates):
        return Taken(times.name, "untimed", f"no candidate ran: {times.candidates[0].detail}")
    result = reranked(winner, outcomes, target)
    if result.winner is None:
        drop(database, entry.winner)
    elif not swap(database, entry.winner, result.winner):
        return Taken(times.name, "unknown", _REPLACED)
    return _taken(times.name, result)


def _taken(name: str, result: Reranked) -> Taken:
    dropped: list[Mapping[str, str]] = [one._asdict() for one in result.dropped]
    if result.winner is None:
        return Taken(name, "removed", "no candidate is left", dropped=dropped)
    if time_us := result.winner.report["candidates"][0].get("measured_us"):
        return Taken(name, "measured", None, time_us, result.first, dropped)
    return Taken(
        name, "untimed", "no candidate that is left was timed", None, result.first, dropped
    )
