"""Finds out whether other work is taking this machine's cores."""

from __future__ import annotations

import hashlib
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from tilewright.hardware.measure.machine import this_machine

_SECONDS, _TRIES = 0.02, 3  # a try spans several of the scheduler's time slices
_FAIR_SHARE = 0.85
_CAN_PIN = hasattr(os, "sched_setaffinity")


def is_busy(threads: int) -> bool:
    """Whether so many threads would fail, each time that it looks, to get a core each.

    The load average would lag by a minute, and know nothing of a container's cores."""
    usable = this_machine().threads
    cores = sorted(os.sched_getaffinity(0)) if _CAN_PIN else range(usable)
    with ThreadPoolExecutor(len(cores)) as pool:
        return all(_share(pool, cores, min(threads, usable)) < _FAIR_SHARE for _ in range(_TRIES))


def _share(pool: ThreadPoolExecutor, cores: Sequence[int], count: int) -> float:
    """Of the freest cores. What this process's other threads take, such as BLAS's, is no load."""
    began, used = time.monotonic(), time.process_time()
    got = sorted(pool.map(_spin, cores, [began + _SECONDS + len(cores) * 1e-3] * len(cores)))
    own = time.process_time() - used - sum(got)
    return (sum(got[-count:]) + own) / (time.monotonic() - began) / count


def _spin(core: int, until: float) -> float:
    """The processor time that it got. Unpinned, new threads may share a core for a while."""
    if _CAN_PIN:
        os.sched_setaffinity(0, {core})  # this thread alone
    used = time.thread_time()
    while time.monotonic() < until:
        hashlib.pbkdf2_hmac("sha256", b"", b"", 2000)  # about a millisecond without the GIL
    return time.thread_time() - used
