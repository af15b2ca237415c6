"""What a search has done so far, for its report and its listener."""

from __future__ import annotations

import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Progress:
    stage: str  # the name of the phase
    seconds: float
    enumerated: int
    proved: int
    profiled: int
    best_us: float | None


Listener = Callable[[Progress], None]


@dataclass
class SearchStats:
    counts: Counter[str] = field(default_factory=Counter)
    dropped: Counter[str] = field(default_factory=Counter)  # candidates, by the reason
    bugs: list[str] = field(default_factory=list)
    loads: list[bool] = field(default_factory=list)  # whether the machine was busy, at each look
    phases: list[tuple[str, float]] = field(default_factory=list)  # and when each began
    history: list[tuple[float, float]] = field(default_factory=list)  # seconds, and the best time

    @property
    def best_us(self) -> float | None:
        return self.history[-1][1] if self.history else None

    def progress(self, seconds: float) -> Progress:
        counts = self.counts["enumerated"], self.counts["proved"], self.counts["profiled"]
        return Progress(self.phases[-1][0], seconds, *counts, self.best_us)

    def drop(self, reason: str) -> None:
        self.dropped[reason[:300]] += 1

    def conclude(self, time_us: float) -> None:
        """The winner's time, which may have been measured again since it became the best."""
        self.history[-1] = self.history[-1][0], time_us

    def met(self, error: Exception) -> None:
        """A bug of ours. The warning lets the tests, which make it an error, fail on any."""
        said, place = f"{type(error).__name__}: {error}", traceback.extract_tb(error.__traceback__)
        self.drop(f"it met a bug: {said}")
        bug = f"{said[:300]} ({Path(place[-1].filename).name}:{place[-1].lineno})"
        if bug not in self.bugs:
            warnings.warn(f"a candidate met a bug: {bug}", RuntimeWarning, stacklevel=1)
            self.bugs.append(bug)
