"""The time that a search may take, and each phase's share of it."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tilewright.synthesis.errors import OutOfTime

_QUESTION_COST = 0.0005  # what a reproducible search counts for looking at its clock, in seconds
_GRACE = 0.04  # the share of the budget, and of 5 s at most, by which a last proof may overrun


@dataclass
class Budget:
    """A `reproducible` one goes by the work that is charged to it, and not by the clock."""

    seconds: float
    reproducible: bool = False
    started: float = field(default_factory=time.monotonic)
    share: float = 1.0  # by which the phase must end
    reserve: float = 0.0  # what it takes to prove, profile and check a kernel
    has_kernel: bool = False  # there is no end before that
    charged: float = 0.0
    cuts: int = 0  # times that it cut some work short

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def spent(self) -> float:
        return self.charged if self.reproducible else self.elapsed

    @property
    def spare(self) -> float:
        """Seconds until the phase must end."""
        return min(self.seconds * self.share, self.seconds - self.reserve) - self.spent

    @property
    def left(self) -> float:
        """Until the very end."""
        grace = _GRACE * min(self.seconds, 5)
        return self.seconds + grace - self.spent if self.has_kernel else math.inf

    def expired(self) -> bool:
        """Whether the phase is out of time. Ask only where a yes cuts work short."""
        self.charged += _QUESTION_COST
        over = self.spare < 0
        self.cuts += over
        return over

    def checkpoint(self) -> None:
        if self.has_kernel and self.expired():
            raise OutOfTime

    def require(self, seconds: float = 0) -> None:
        if self.left < seconds:
            self.cuts += 1
            raise OutOfTime

    @contextmanager
    def until(self, share: float) -> Iterator[None]:
        before, self.share = self.share, share
        try:
            yield
        finally:
            self.share = before
