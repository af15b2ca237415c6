"""Numbers and times as the pages write them. What is not known is a dash."""

from __future__ import annotations

import math
import time
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from tilewright.hardware.backend import load_target
from tilewright.hardware.target_file import INSTALLED

UNKNOWN = "\N{EN DASH}"
_TIMES = "\N{MULTIPLICATION SIGN}"


def figure(value: float | None) -> str:
    """At least three significant digits, and never an exponent above 1."""
    if value is None:
        return UNKNOWN
    if 0 < abs(value) < 1:
        return f"{value:.3g}"
    return f"{value:,.{0 if abs(value) >= 1000 or not value else 1 if abs(value) >= 10 else 2}f}"


def micros(value: float | None) -> str:
    return UNKNOWN if value is None else f"{figure(value)}\N{NO-BREAK SPACE}µs"


def seconds(value: float | None) -> str:
    return UNKNOWN if value is None else f"{value:,.{1 if value >= 1 else 2}f}\N{NO-BREAK SPACE}s"


def counted(value: float | None, noun: str = "", plural: str = "") -> str:
    if value is None:
        return UNKNOWN
    return f"{value:,.0f} {noun if value == 1 or not noun else plural or f'{noun}s'}".rstrip()


def percent(share: float | None) -> str:
    """Only none is 0%, and only all is 100%."""
    if share is None:
        return UNKNOWN
    if 0 < share < 0.001 or 0.999 < share < 1:
        return "<0.1%" if share < 0.5 else ">99.9%"
    return f"{share:.{1 if 0 < share < 0.1 or 0.99 < share < 1 else 0}%}"


def ratio(top: float | None, bottom: float | None) -> str:
    return f"{top / bottom:,.2f}{_TIMES}" if top is not None and bottom else UNKNOWN


def in_bytes(value: float) -> str:
    return _prefixed(value, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def metric(value: float, unit: str = "") -> str:
    return _prefixed(value, 1000, [prefix + unit for prefix in ("", "k", "M", "G", "T", "P")])


def _prefixed(value: float, base: int, units: Sequence[str]) -> str:
    power = min(int(math.log(max(value, 1), base) + 1e-9), len(units) - 1)
    return f"{float(f'{value / base**power:.3g}'):g}\N{NO-BREAK SPACE}{units[power]}".rstrip()


def tensor_type(tensor: Mapping[str, Any]) -> str:
    return f"{tensor['dtype']}[{','.join(map(str, tensor['shape']))}]"


def sizes(given: Mapping[str, Any] | None) -> str:
    """A run's named sizes, or else the types of its first arguments."""
    dims, inputs = (given["dims"], given["inputs"]) if given else ({}, {})
    parts = [f"{name}={size}" for name, size in dims.items()]
    parts = parts or [text.replace(" ", "") for text in inputs.values()]
    most = 8 if dims else 3
    return ", ".join(parts[:most] + ["…"] * (len(parts) > most))


def moment(when: float) -> str:
    return datetime.fromtimestamp(when, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def ago(when: float) -> str:
    passed = time.time() - when
    for length, unit in ((86400, "d"), (3600, "h"), (60, "min")):
        if passed >= length:
            return f"{passed // length:.0f} {unit} ago"
    return "just now"


def timing_of(target: str) -> str:
    """How a time was obtained, where no report says."""
    return load_target(target).timing if target in INSTALLED else "simulated"
