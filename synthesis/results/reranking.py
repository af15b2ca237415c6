"""Ranks a stored winner's candidates by what a device made of them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import NamedTuple

from tilewright.hardware.target import Target
from tilewright.synthesis.results.recheck import Rejected, recheck
from tilewright.synthesis.results.times import Outcome
from tilewright.synthesis.results.winner import Json, Rival, Winner, kernel_id

_WRONG = "a kernel gave wrong results on the device"
_UNCHECKED = "a kernel that the device ranked first did not pass the checks"
_OF_THE_SEARCH = "baseline_us", "baseline", "floor_us", "search"


class Dropped(NamedTuple):
    file: str  # before the reranking
    reason: str
    detail: str


@dataclass(frozen=True)
class Reranked:
    winner: Winner | None  # unless no candidate is left
    first: str | None  # the file that its kernel had before
    dropped: Sequence[Dropped]


class _Entry(NamedTuple):
    rival: Rival
    figures: Json
    outcome: Outcome | None

    @property
    def order(self) -> tuple[float, bool]:
        """After those with a time come those that were not tried, and then those that failed."""
        return self.figures.get("measured_us", math.inf), self.outcome is not None


def reranked(winner: Winner, outcomes: Mapping[str, Outcome], target: Target) -> Reranked:
    """`outcomes` are by `kernel_id`. A new first kernel is proved and gated, as an import is."""
    entries, dropped = _entries(winner, outcomes), []
    for entry in list(entries):
        if entry.outcome and entry.outcome.status == "wrong":
            entries.remove(entry)
            dropped.append(Dropped(entry.figures["file"], _WRONG, entry.outcome.detail))
    entries.sort(key=lambda entry: entry.order)
    while entries:
        rival, figures, _ = entries[0]
        first = winner if rival.kernel is winner.kernel else _promoted(winner, rival, target)
        if isinstance(first, Winner):
            return Reranked(_ranked(first, entries, dropped), figures["file"], dropped)
        dropped.append(Dropped(entries.pop(0).figures["file"], _UNCHECKED, first.reason))
    return Reranked(None, None, dropped)


def _entries(winner: Winner, outcomes: Mapping[str, Outcome]) -> list[_Entry]:
    """One that was not timed now keeps an earlier time."""
    rivals = Rival.of(winner.kernel, winner.variant, winner.construction), *winner.rivals
    entries = []
    for rival, figures in zip(rivals, winner.report["candidates"], strict=True):
        outcome = outcomes.get(kernel_id(rival.kernel))
        if outcome and outcome.status == "timed":
            figures = figures | {"measured_us": outcome.time_us, "sdk": outcome.sdk}
        entries.append(_Entry(rival, figures, outcome))
    return entries


def _promoted(winner: Winner, rival: Rival, target: Target) -> Winner | Rejected:
    if (claimed := rival.in_place_of(winner)) is None:
        return Rejected("the record does not say how it was made")
    untuned = replace(claimed, policy=replace(winner.policy, tune_baseline=False))
    if isinstance(fresh := recheck(winner.source, untuned, target), Rejected):
        return fresh
    old, own = winner.report, fresh.report["algorithms"]
    names = {one["name"] for one in own}
    others = [one | {"chosen": False} for one in old["algorithms"] if one["name"] not in names]
    report = fresh.report | {name: old[name] for name in _OF_THE_SEARCH}
    return replace(fresh, report=report | {"algorithms": own + others}, policy=winner.policy)


def _ranked(first: Winner, entries: Sequence[_Entry], dropped: Sequence[Dropped]) -> Winner:
    """The first one's own report has simulated it in full, and has gated it."""
    candidates = [entry.figures for entry in entries]
    candidates[0] = candidates[0] | first.report["candidates"][0] | _own(candidates[0])
    candidates = [
        one | {"rank": rank, "file": str(PurePosixPath(one["file"]).with_stem(str(rank)))}
        for rank, one in enumerate(candidates, start=1)
    ]
    search = first.report["search"]
    reasons = Counter(search["dropped"]) + Counter(one.reason for one in dropped)
    report = first.report | {"candidates": candidates, "search": search | {"dropped": {**reasons}}}
    return replace(first, report=report, rivals=tuple(entry.rival for entry in entries[1:]))


def _own(figures: Json) -> Json:
    return {name: figures[name] for name in ("baseline", "measured_us", "sdk") if name in figures}
