"""Holds the cpu target's vector functions to their stated errors on every float, and times them.

The oracle is the C library in double precision. TILEWRIGHT_ISA and CC choose what is checked.
"""

from __future__ import annotations

import argparse
import ctypes
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from tilewright.hardware.backend import load_target
from tilewright.hardware.cpu.codegen.prelude import prelude
from tilewright.hardware.cpu.runtime.compiler import compiled
from tilewright.hardware.cpu.target import CpuTarget

FUNCTIONS = ("exp", "log", "tanh", "erf", "sin", "cos")
TIMED_FLOATS, TIMED_PASSES, TIMED_RUNS = 2048, 50, 200  # within the first cache
HARNESS = """
#include <math.h>

/* Infinity counts as the float after the largest. */
static double error(float got, double wanted) {
    if (isnan(got) || isnan(wanted)) return isnan(got) && isnan(wanted) ? 0 : INFINITY;
    if (got == (float)wanted && isinf(got)) return 0;
    int exponent;
    frexp(fmax(fabs(wanted), 0x1p-126), &exponent);
    return ldexp(fabs((isinf(got) ? copysign(0x1p128, got) : got) - wanted), 24 - exponent);
}

double worst(uint64_t stride, float *where) {
    double most = 0;
    for (uint64_t first = 0; first >> 32 == 0; first += stride * TW_LANES) {
        tw_bits bits = (tw_bits)tw_numbers() * (unsigned)stride + (unsigned)first;
        tw_vector x = (tw_vector)bits, y = tw_NAME(x);
        for (int l = 0; l < TW_LANES; l++) {
            double off = error(y[l], NAME(x[l]));
            if (off > most) most = off, *where = x[l];
        }
    }
    return most;
}

void ours(const float *x, float *y, int count, int passes) {
    while (passes--)
        for (int i = 0; i < count; i += TW_LANES)
            tw_store_f32(y + i, 1, TW_LANES, tw_NAME(tw_load_f32(x + i, 1, TW_LANES)));
}

void library(const float *x, float *y, int count, int passes) {
    while (passes--)
        for (int i = 0; i < count; i++) y[i] = NAMEf(x[i]);
}
"""


def nanoseconds(run: Callable[[], object]) -> float:
    """For each float, in the fastest run."""
    best = np.inf
    for _ in range(TIMED_RUNS):
        began = time.perf_counter_ns()
        run()
        best = min(best, time.perf_counter_ns() - began)
    return best / TIMED_FLOATS / TIMED_PASSES


def holds(name: str, target: CpuTarget, stride: int) -> bool:
    body = HARNESS.replace("NAME", name)
    library, where = ctypes.CDLL(compiled(prelude(body) + body, target)), ctypes.c_float()
    library.worst.restype = ctypes.c_double
    ulps = library.worst(ctypes.c_uint64(stride), ctypes.byref(where))
    x, y = np.random.default_rng(0).uniform(0.01, 4, (2, TIMED_FLOATS)).astype(np.float32)
    arguments = x.ctypes, y.ctypes, TIMED_FLOATS, TIMED_PASSES
    ours, theirs = (nanoseconds(partial(f, *arguments)) for f in (library.ours, library.library))
    stated = target.functions[name].ulps
    print(
        f"{name:5} {ulps:5.2f} ulps (stated: {stated:g}) at {where.value:<15.9g} measured "
        f"{ours * target.lanes:6.2f} ns a vector, {theirs / ours:4.1f} times libm's speed"
    )
    return bool(ulps <= stated)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("functions", nargs="*", default=FUNCTIONS)
    parser.add_argument("--stride", type=int, default=1, help="check every so many floats")
    options = parser.parse_args()
    if options.stride < 1 or set(options.functions) - set(FUNCTIONS):
        parser.error(f"give a stride of 1 or more, and functions among {', '.join(FUNCTIONS)}")
    target = load_target("cpu")
    print(target.description)
    held = [holds(name, target, options.stride) for name in options.functions]
    return 0 if all(held) else 1


if __name__ == "__main__":
    sys.exit(main())
