"""The processes of `contest.py`: one for each contestant, of which only one runs at a time."""

from __future__ import annotations

import ctypes
import gc
import multiprocessing
import os
import resource
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from peers import Entry, Setup

_PR_SET_THP_DISABLE = 41  # linux/prctl.h; children inherit it
_MMAP_THRESHOLD = 128 * 1024  # glibc's first value. Setting it stops glibc from raising it
_LEAST_CALLS = 3
_QUIET_SECONDS = 0.02
_MOST_WAITS = 100

_forms: dict[str, Callable[[], Any]] = {}  # of the case that this process is on


class Turn(NamedTuple):
    seconds: float  # of the median call
    faults: float  # of the median call


def set_policy(setup: Setup) -> None:
    """For the processes that are started from now on."""
    counts = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")
    os.environ.update(dict.fromkeys(counts, str(setup.threads)))
    kept = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 40}"
    fresh = f"glibc.malloc.mmap_threshold={_MMAP_THRESHOLD}"
    os.environ["GLIBC_TUNABLES"] = kept if setup.keeps_memory else fresh
    if sys.platform != "linux" or ctypes.CDLL(None).prctl(_PR_SET_THP_DISABLE, 1, 0, 0, 0):
        print("The allocation policy needs Linux and glibc, and is not in force.", file=sys.stderr)


def process() -> ProcessPoolExecutor:
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def enter(
    contestant: Callable[[Any, Setup], Entry], case: Any, setup: Setup
) -> tuple[list[str], str]:
    """Gets ready for a case. Gives the names of the forms, and the time of the search."""
    _forms.clear()
    entry = contestant(case, setup)
    _forms.update(entry.forms)
    for call in _forms.values():
        for _ in range(_LEAST_CALLS):  # compiles, packs weights and grows the heap
            call()
    _fall_quiet()
    return list(_forms), entry.search


def error(form: str, reference: np.ndarray) -> float:
    """The largest error, over the reference's magnitude there plus its root mean square."""
    result = np.asarray(_forms[form]())
    if result.dtype != np.float32 or result.shape != reference.shape:
        raise TypeError(f"the result is {result.dtype}{list(result.shape)}")
    scale = np.abs(reference) + np.sqrt(np.mean(np.square(reference)))
    largest = float(np.max(np.abs(result - reference) / scale))
    _fall_quiet()
    return largest


def turn(form: str, seconds: float) -> Turn:
    call, times, faults = _forms[form], [], []
    gc.disable()
    call()  # wakes the threads, and refills the caches after the last contestant
    end = time.perf_counter() + seconds
    while len(times) < _LEAST_CALLS or time.perf_counter() < end:
        before, started = _faults(), time.perf_counter()
        call()  # the result is freed here, inside the time
        times.append(time.perf_counter() - started)
        faults.append(_faults() - before)
    gc.enable()
    _fall_quiet()
    return Turn(statistics.median(times), statistics.median(faults))


def _faults() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt


def _fall_quiet() -> None:
    """Thread pools spin for a while after their work, which would slow the next contestant."""
    for _ in range(_MOST_WAITS):
        used = time.process_time()
        time.sleep(_QUIET_SECONDS)
        if time.process_time() - used < _QUIET_SECONDS / 50:
            return
    raise RuntimeError("its threads do not stop spinning; is OMP_WAIT_POLICY set?")
