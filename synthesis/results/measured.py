"""A device's times in the reports of a simulated target.

A stored winner's figures stay simulated, and each candidate that was timed has `measured_us` as
well. Only the report that a caller gets has those times in place of the simulated ones."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

Json = dict[str, Any]
MEASURED, SIMULATED = "measured", "simulated"
OF_A_KERNEL = "timing", "baseline_timing", "simulated"  # what a plan's report repeats of each
_REST = {"floor_timing": SIMULATED, "detail_timing": SIMULATED}


def as_measured(report: Json) -> Json:
    """Unchanged, unless a device has timed the winner."""
    ranked = report.get("candidates")
    if not (ranked and "measured_us" in ranked[0]):
        return report
    candidates = list(map(_candidate, ranked))
    baseline = next((c for c in candidates if c["baseline"] and c["timing"] == MEASURED), None)
    return report | {
        "timing": MEASURED,
        "time_us": candidates[0]["time_us"],
        "baseline_us": baseline["time_us"] if baseline else report["baseline_us"],
        "baseline_timing": MEASURED if baseline else SIMULATED,
        **_REST,
        "simulated": {figure: report[figure] for figure in ("time_us", "baseline_us")},
        "candidates": candidates,
    }


def _candidate(stored: Json) -> Json:
    shown = stored | {"timing": SIMULATED, "simulated_us": stored["time_us"]}
    if "measured_us" in shown:
        shown["timing"], shown["time_us"] = MEASURED, shown.pop("measured_us")
    return shown


def before_measuring(report: Mapping[str, Any]) -> Mapping[str, Any]:
    """Whose `time_us` and `baseline_us` compare with those of a kernel that no device has timed."""
    figures: Mapping[str, Any] = report.get("simulated", report)
    return figures


def plan_as_measured(report: Json) -> Json:
    """No sum mixes the two kinds of time: it is measured only if each of its terms is."""
    kernels = report["kernels"]
    if not any("simulated" in kernel for kernel in kernels):
        return report
    sums = {figure: _simulated_sum(kernels, figure) for figure in ("time_us", "baseline_us")}
    if not all("simulated" in kernel for kernel in kernels):
        labelled = [kernel | {"timing": kernel.get("timing", SIMULATED)} for kernel in kernels]
        return report | sums | {"kernels_us": sums["time_us"], "kernels": labelled}
    baseline = {"baseline_timing": SIMULATED, "baseline_us": sums["baseline_us"]}
    if all(kernel["baseline_timing"] == MEASURED for kernel in kernels):
        baseline = {"baseline_timing": MEASURED}
    return report | {"timing": MEASURED, **baseline, **_REST, "simulated": sums}


def part_us(kernel: Mapping[str, Any], plan: Mapping[str, Any]) -> float:
    """Of all its launches, by the plan's own timing."""
    figures = kernel if "simulated" in plan else before_measuring(kernel)
    return float(figures["time_us"] * kernel["count"])


def _simulated_sum(kernels: Sequence[Json], figure: str) -> float | None:
    terms = [(before_measuring(kernel)[figure], kernel["count"]) for kernel in kernels]
    return None if any(us is None for us, _ in terms) else float(sum(us * n for us, n in terms))
