"""Measures how fast this machine can multiply and move bytes, once, and keeps that on disk.

Only reports use it. No choice of a search and no key of the cache may depend on a measurement."""

from __future__ import annotations

import json
import os
import uuid
from contextlib import closing, suppress
from dataclasses import asdict
from pathlib import Path

import numpy as np

from tilewright.hardware.backend import Peaks
from tilewright.hardware.cpu.runtime.compiler import CompileError, compiled
from tilewright.hardware.cpu.runtime.object_cache import object_folder
from tilewright.hardware.cpu.runtime.openmp import waiting_variables
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.measure import contention
from tilewright.hardware.measure.lock import turn_to_time
from tilewright.hardware.measure.sandbox import Failure, Sandbox
from tilewright.program.data_folder import make_file
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.operators import TensorType

_SAMPLES, _PATTERNS = 64, 4
_STAGGER = 9 * 64  # bytes between streams, so that they fall in different cache sets
_SMALLEST, _LARGEST = 16 << 10, 256 << 20  # working sets: of one thread, and of all together
_QUIET = 0.95  # the quantile of samples: other load only slows one, but the very best is luck
_SECONDS = 60


def peaks_of(target: CpuTarget, again: bool = False) -> Peaks | None:
    """Those of a busy machine serve until it is quiet. None if they cannot be measured."""
    path = object_folder() / f"peaks-{target.digest[:40]}.json"
    known = _kept(path, _sizes(_threads(target)))
    if known and not again and (not known.busy or contention.is_busy(_threads(target))):
        return known
    try:
        found = _measured(target)
    except (Failure, CompileError, OSError):
        return known
    _keep(path, found := found.raised_to(known or found))
    return found


def _threads(target: CpuTarget) -> int:
    return min(target.threads, os.cpu_count() or 1)


def _sizes(threads: int) -> tuple[int, ...]:
    ladder = (threads * _SMALLEST << doublings for doublings in range(20))
    return tuple(size for size in ladder if size <= _LARGEST)


def _measured(target: CpuTarget) -> Peaks:
    threads = _threads(target)
    sizes = _sizes(threads)
    share = sizes[-1] // threads + 16 * _STAGGER
    source = _source(target, [size // threads for size in sizes], share)
    library = compiled(source, target, extra_flags=["-ffp-contract=fast"])
    samples = TensorType(DType.F32, (threads, 1 + _PATTERNS * len(sizes), _SAMPLES))
    with closing(Sandbox([], [samples], threads, waiting_variables())) as sandbox:
        sandbox.load(library, threads * share)
        with turn_to_time():
            busy = contention.is_busy(threads)
            sandbox.run(library, 0, 1, _SECONDS)
        rate, *traffic = threads * np.quantile(sandbox.results()[0], _QUIET, axis=(0, 2))
    if not np.isfinite([rate, *traffic]).all():
        raise Failure("the clock is too coarse")
    bandwidths = np.reshape(traffic, (len(sizes), _PATTERNS)).max(axis=1)
    return Peaks(float(rate), sizes, tuple(bandwidths.tolist()), busy)


def _source(target: CpuTarget, sizes: list[int], share: int) -> str:
    names = {
        "LANES": target.lanes,
        "REGISTERS": target.registers,
        "SAMPLES": _SAMPLES,
        "PATTERNS": _PATTERNS,
        "STAGGER": _STAGGER,
        "SIZES": ", ".join(map(str, sizes)),
        "SHARE": share,
    }
    defined = "".join(f"#define {name} {value}\n" for name, value in names.items())
    return defined + Path(__file__).with_suffix(".h").read_text()


def _kept(path: Path, sizes: tuple[int, ...]) -> Peaks | None:
    """None too if the file is damaged."""
    with suppress(OSError, ValueError, LookupError, TypeError):
        found = json.loads(path.read_bytes())
        rate, *bandwidths = map(float, [found["multiply_adds"], *found["bandwidths"]])
        os.utime(path)  # the folder is trimmed of what is used least
        if tuple(found["sizes"]) == sizes and min(rate, *bandwidths) > 0:
            return Peaks(rate, sizes, tuple(bandwidths), bool(found["busy"]))
    return None


def _keep(path: Path, peaks: Peaks) -> None:
    with suppress(OSError):  # on a full disk they are measured again
        make_file(draft := path.with_name(f"{uuid.uuid4().hex}.part"))
        draft.write_text(json.dumps(asdict(peaks)))
        draft.replace(path)
