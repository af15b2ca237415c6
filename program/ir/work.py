"""Counts the work of building and walking graphs, for a reader that must bound it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

UNITS_A_SECOND = 500_000  # roughly
_meter = ContextVar[Callable[[int], None] | None]("meter", default=None)


def charge(units: int) -> None:
    """The meter may raise."""
    if meter := _meter.get():
        meter(units)


@contextmanager
def metered(meter: Callable[[int], None]) -> Iterator[None]:
    """Within this, the meter is told of all work, as are the meters around it."""
    outer = _meter.get()

    def both(units: int) -> None:
        meter(units)
        if outer:
            outer(units)

    token = _meter.set(both if outer else meter)
    try:
        yield
    finally:
        _meter.reset(token)
