"""The floor that a report gives. On a processor it comes from measured peaks, and not from the
nominal ones that guide the search."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.hardware.native.peaks import Peaks, peaks_of
from tilewright.hardware.target import Target
from tilewright.program.dtypes import DType
from tilewright.program.graph import Graph
from tilewright.synthesis.floor import floor_us, least_product_ns, traffic_bytes

# A processor's clock drifts by about a tenth, and kernels come within a few percent of a peak.
_MARGIN = 0.9


def peaks_for(variants: Sequence[Graph], target: Target, time_us: float) -> Peaks | None:
    """A kernel that beats its floor shows that the peaks were measured at a slow moment."""
    peaks = peaks_of(target) if target.processor else None
    if peaks and time_us < _floor_us(variants, target, peaks):
        return peaks_of(target, again=True)
    return peaks


def floor_entries(variants: Sequence[Graph], target: Target, peaks: Peaks | None) -> dict[str, Any]:
    nominal = floor_us(variants, target)
    if not target.processor:
        return {"floor_us": nominal}
    return {
        "floor_us": _floor_us(variants, target, peaks) if peaks else nominal,
        "floor": {"basis": "measured peaks" if peaks else "assumed peaks", "nominal_us": nominal},
    }


def _floor_us(variants: Sequence[Graph], target: Target, peaks: Peaks) -> float:
    """It has no launch, since a kernel is timed from inside."""
    multiply_adds = least_product_ns(variants, target) * target.peak_multiply_adds_per_ns[DType.F32]
    moved = min(map(traffic_bytes, variants))
    return _MARGIN * max(multiply_adds / peaks.multiply_adds, moved / peaks.bandwidth(moved)) / 1e3
