"""The floor that a report gives. Where times are measured it comes from measured peaks, and not
from the nominal ones that guide the search."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tilewright.hardware.backend import Peaks, backend_of
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph
from tilewright.synthesis.fusion.partition import Partitioner
from tilewright.synthesis.fusion.roofline import floor_us, least_product_ns, traffic_bytes

# A processor's clock drifts by about a tenth, and kernels come within a few percent of a peak.
_MARGIN = 0.9


def peaks_for(variants: Sequence[Graph], partitioner: Partitioner, time_us: float) -> Peaks | None:
    """A kernel that beats its floor shows that the peaks were measured at a slow moment."""
    backend = backend_of(partitioner.target)
    if (peaks := backend.measured_peaks()) and time_us < _floor_us(variants, partitioner, peaks):
        return backend.measured_peaks(again=True)
    return peaks


def floor_entries(
    variants: Sequence[Graph], partitioner: Partitioner, peaks: Peaks | None
) -> dict[str, Any]:
    nominal = floor_us(variants, partitioner)
    if partitioner.target.timing != "measured":
        return {"floor_us": nominal}
    return {
        "floor_us": _floor_us(variants, partitioner, peaks) if peaks else nominal,
        "floor": {"basis": "measured peaks" if peaks else "assumed peaks", "nominal_us": nominal},
    }


def _floor_us(variants: Sequence[Graph], partitioner: Partitioner, peaks: Peaks) -> float:
    """It has no launch, since a kernel is timed from inside."""
    rate = partitioner.target.peak_multiply_adds_per_ns[DType.F32]
    multiply_adds = least_product_ns(variants, partitioner) * rate
    moved = min(map(traffic_bytes, variants))
    return _MARGIN * max(multiply_adds / peaks.multiply_adds, moved / peaks.bandwidth(moved)) / 1e3
