"""The figures that a report is known by, each with what it covers and how it was obtained.

Whatever shows a time reads it from here. So do reports of earlier releases, which say less."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

Report = Mapping[str, Any]
NO_KERNEL = "no_kernel"  # the verdict of a plan that has nothing to prove


@dataclass(frozen=True)
class Headline:
    """A figure that does not exist is None."""

    verdict: str
    timing: str
    time_us: float | None
    baseline_us: float | None
    baseline_timing: str
    floor_us: float | None
    floor_basis: str | None  # of an estimated floor
    search_seconds: float | None
    covered: float = 1.0
    untimed: str | None = None  # what a call does besides, which none of the times includes
    is_call: bool = False  # whether the time is that of a whole call of a plan
    simulated_us: float | None = None  # if the time is a device's, and its target is simulated

    @staticmethod
    def of(report: Report) -> Headline:
        """Of a program or of a plan."""
        timing, is_built = report["timing"], report.get("baseline", {}).get("stages", 1)
        simulated_us = report.get("simulated", {}).get("time_us")
        assumed = "assumed peaks" if timing == "measured" and not simulated_us else None
        plain = Headline(
            report["verdict"],
            timing,
            report["time_us"],
            report["baseline_us"] if is_built else None,
            report.get("baseline_timing", timing),
            report["floor_us"],
            report.get("floor", {}).get("basis", assumed),
            report["search"]["seconds"],
            simulated_us=simulated_us,
        )
        return _of_plan(plain, report) if "kernels" in report else plain

    @staticmethod
    def of_kernel(kernel: Report, plan: Report) -> Headline:
        """For one launch of one of the `kernels` in a plan's report."""
        shared = {key: plan[key] for key in ("verdict", "timing", "search", "floor") if key in plan}
        return Headline.of({**shared, **kernel})

    @property
    def speedup(self) -> float | None:
        """A simulated baseline is compared with the simulated time, and not with a device's."""
        time_us = (self.baseline_timing != self.timing and self.simulated_us) or self.time_us
        return self.baseline_us / time_us if self.baseline_us and time_us else None

    @property
    def over_floor(self) -> float | None:
        return self.time_us / self.floor_us if self.time_us and self.floor_us else None

    @property
    def floor_timing(self) -> str:
        return "estimated" if self.floor_basis else self.detail_timing

    @property
    def detail_timing(self) -> str:
        """Of the engines, the trace, the search, `prepare`, other algorithms and other sizes."""
        return "simulated" if self.simulated_us else self.timing

    @property
    def scope(self) -> str:
        """What belongs in the same line as the time."""
        if self.is_call:
            return "for a whole call"
        return f"without {self.untimed}" if self.untimed else ""

    @property
    def time(self) -> str:
        if self.time_us is None:
            return "nothing is timed"
        return f"{microseconds(self.time_us)} {self.timing} {self.scope}".rstrip()


def microseconds(value: float) -> str:
    return f"{time_digits(value)} us"


def time_digits(value: float) -> str:
    return f"{value:.2g}" if 1e-4 <= value < 1 else f"{value:,.1f}"


def _of_plan(plain: Headline, report: Report) -> Headline:
    is_call = "time_us" in (report.get("call") or {})
    line = replace(plain, covered=report["covered"], is_call=is_call)
    if is_call:
        line = replace(line, baseline_timing="estimated")
    else:
        line = replace(line, untimed=_untimed(report))
    if report["cached"] and "kernels_us" not in report:  # 0.1.0 kept the time of the lookup
        line = replace(line, search_seconds=None)
    if report["kernels"]:
        return line
    time_us = line.time_us if is_call else None
    return replace(
        line, verdict=NO_KERNEL, time_us=time_us, baseline_us=None, floor_us=None, covered=0.0
    )


def _untimed(report: Report) -> str | None:
    if steps := len(report["host_ops"]):
        return f"{steps:,} host step{'s' * (steps > 1)}"
    return "the call around its kernels" if report["timing"] == "measured" else None
