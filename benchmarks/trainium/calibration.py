"""Simulates kernels with published times, and prints the tables of docs/benchmarks.md."""

from __future__ import annotations

import argparse
import statistics
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from published_kernels import blocked_matmul, selective_scan, tiled_matmul, vector_sum
from repositories import profiled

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


class SourceTiming(NamedTuple):
    """A kernel whose source is published, for `tilewright profile`."""

    description: str
    file: Path
    inputs: str
    measured_us: float
    chip: str = "trn1"
    source: str = "AccelOpt"

    def simulated_us(self) -> float:
        report, text = profiled(self.file, "kernel", self.inputs, self.chip)
        if report is None:
            raise ValueError(f"{self.description}: {text}")
        return float(report["time_us"])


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
# NKIBench's starting kernels, in zhang677/AccelOpt at 47e29a7, by the names of their files. The
# times are from its profile_results.csv, and had no part in choosing any figure either.
ACCELOPT = {
    "adamw": (1_999.8, "v1,v2,v3,v4=f32[10944,2048]"),
    "add_rmsnorm_matmul": (
        1_221.9,
        "x_tensor,z_tensor=f32[4096,1024] w_tensor=f32[1024,2048] g_tensor=f32[1024] eps=1e-5",
    ),
    "bmm": (4_610.9, "v1=f32[16,4096,64] v2=f32[16,64,4096]"),
    "bmm_softmax": (11_999.6, "v1=f32[16,4096,64] v2=f32[16,64,4096]"),
    "gqa_full": (19_110.5, "v1=f32[32,128,16,128] v2=f32[1,8,4,128,8,128] v3=f32[1,32,128,1024]"),
    "lora": (
        30_166.4,
        "v1=f32[8,4,128,40,128] v2=f32[40,128,12288] v3=f32[40,128,128] v4=f32[128,12288]",
    ),
    "mamba": (2_888.7, "delta,u=f32[256,7168] a=f32[256,16] b,c=f32[16,7168]"),
    "matmul": (35_199.7, "v1=f32[32,128,40,128] v2=f32[40,128,12288]"),
    "matmul_add_rmsnorm": (
        2_666.6,
        "x_tensor,z_tensor=f32[4096,2048] w_tensor=f32[2048,2048] g_tensor=f32[2048] eps=1e-5",
    ),
    "rmsnorm_matmul": (1_055.8, "v1=f32[32,128,1024] v2=f32[8,128,2048]"),
    "rope_single_freq_apply": (4_333.0, "x_in=f32[128,262144] cos,sin=f32[64,262144]"),
    "silu": (1_333.2, "v1=f32[128,32,7168]"),
    "swiglu": (4_221.8, "v1=f32[8,4,128,8,128] v2,v4=f32[8,128,3072] v3=f32[24,128,1024]"),
    "transpose_matmul": (9_610.3, "v1=f32[128,16,4096] v2=f32[128,16,10944]"),
}


def accelopt_timings(checkout: Path) -> list[SourceTiming]:
    folder, timings = checkout / "NKIBench" / "kernels", []
    for name, (measured_us, inputs) in ACCELOPT.items():
        if (file := next(folder.glob(f"{name}_[A-Z]*.py"), None)) is None:
            sys.exit(f"{folder} has no kernel {name}. Name a checkout of zhang677/AccelOpt.")
        timings.append(SourceTiming(f"`{name}`", file, inputs, measured_us))
    return timings


def table(timings: Sequence[Timing | SourceTiming]) -> bool:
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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--accelopt", type=Path, help="a checkout, whose kernels are executed")
    checkout = parser.parse_args().accelopt
    published = accelopt_timings(checkout) if checkout else []
    within_bounds = all([table(FITTED), table(UNFITTED)])
    if published:
        table(published)  # no bound holds for these: the compiler rearranges them
    sys.exit(not within_bounds)


if __name__ == "__main__":
    main()
