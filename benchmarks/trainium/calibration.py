"""Simulates kernels with published times, and prints the tables of docs/benchmarks.md."""

from __future__ import annotations

import statistics
import sys
from collections.abc import Sequence
from typing import NamedTuple

from published_kernels import blocked_matmul, selective_scan, tiled_matmul, vector_sum

from tilewright.hardware.accelerator.simulator.events import profile
from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.profile import FULL_DETAIL
from tilewright.program.ir.dtypes import DType

MEAN_ERROR, WORST_ERROR = 0.12, 0.30
COURSE, AUTOCOMP, SDK = "CS149", "Autocomp", "Neuron SDK"


class Timing(NamedTuple):
    chip: str
    description: str
    kernel: Kernel
    measured_us: float
    source: str

    def simulated_us(self, detail: float = FULL_DETAIL) -> float:
        target = load_target(self.chip)
        if broken := list(backend_of(target).faults(self.kernel)):
            raise ValueError(f"{self.description}: {broken[0]}")
        return profile(self.kernel.body, target, detail).time_us


# The fitted figures of the target files were chosen with these in view.
FITTED = [
    Timing("trn1", "Sum, 200 tiles of 128 x 1", vector_sum(200, 1), 206, COURSE),
    Timing("trn2", "Sum, 200 tiles of 128 x 1", vector_sum(200, 1), 378, COURSE),
    Timing("trn1", "Sum, one tile of 128 x 200", vector_sum(1, 200), 19, COURSE),
    Timing("trn2", "Sum, one tile of 128 x 200", vector_sum(1, 200), 15, COURSE),
    Timing("trn1", "Sum, two tiles of 128 x 1000", vector_sum(2, 1000), 29, COURSE),
    Timing("trn2", "Sum, two tiles of 128 x 1000", vector_sum(2, 1000), 26, COURSE),
    Timing("trn1", "Tiled matmul, bf16", tiled_matmul(DType.BF16), 20_990, AUTOCOMP),
    Timing("trn2", "Tiled matmul, f32", tiled_matmul(DType.F32), 39_895, SDK),
    Timing("trn1", "Blocked matmul, bf16", blocked_matmul(DType.BF16), 6_970, SDK),
    # With lhsT blocks of M 2048, float32 needs 229,376 bytes of a partition, and 212,728 are
    # usable. So each block is loaded in two halves, which moves the same bytes.
    Timing("trn2", "Blocked matmul, f32", blocked_matmul(DType.F32, 1024), 28_302, SDK),
    Timing("trn1", "Selective scan, length 512", selective_scan(512), 1_610, SDK),
    Timing("trn1", "Selective scan, length 4096", selective_scan(4096), 13_300, SDK),
]
# More from the tutorial on scans. These had no part in choosing any figure.
UNFITTED = [
    Timing("trn1", "Reloading scan, 256 channels", selective_scan(512, 256, True), 172.93, SDK),
    Timing("trn1", "Reloading scan, 4096 channels", selective_scan(512, 4096, True), 2_340, SDK),
    Timing("trn1", "Selective scan, length 1024", selective_scan(1024), 3_300, SDK),
    Timing("trn1", "Selective scan, length 2048", selective_scan(2048), 6_600, SDK),
    Timing("trn1", "Selective scan, length 6144", selective_scan(6144), 19_600, SDK),
    Timing("trn1", "Selective scan, length 8192", selective_scan(8192), 27_800, SDK),
]


def table(timings: Sequence[Timing]) -> bool:
    """Prints it, and says whether the errors are within bounds."""
    print("| Chip | Kernel | Measured (us) | Simulated (us) | Error | Source |")
    print("|---|---|--:|--:|--:|---|")
    errors = []
    for timing in timings:
        simulated = timing.simulated_us()
        error = simulated / timing.measured_us - 1
        errors.append(abs(error))
        times = f"{timing.measured_us:,.0f} | {simulated:,.1f} | {error:+.1%}"
        print(f"| {timing.chip} | {timing.description} | {times} | {timing.source} |", flush=True)
    print(f"\nMean error {statistics.mean(errors):.1%}, worst {max(errors):.1%}.\n")
    return statistics.mean(errors) <= MEAN_ERROR and max(errors) <= WORST_ERROR


if __name__ == "__main__":
    sys.exit(0 if all([table(FITTED), table(UNFITTED)]) else 1)
