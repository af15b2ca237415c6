"""The back end for this machine's processor."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

from tilewright.hardware.backend import BACKENDS, Arithmetic, Backend, Json, Peaks
from tilewright.hardware.cpu.codegen.emit import print_kernels
from tilewright.hardware.cpu.cost_model import estimate_us
from tilewright.hardware.cpu.host import host_target, target_of
from tilewright.hardware.cpu.runtime.compiler import find_compiler
from tilewright.hardware.cpu.runtime.loading import Native
from tilewright.hardware.cpu.target import CpuTarget
from tilewright.hardware.executable import Executable
from tilewright.hardware.ir.kernel import Body, Compute, Kernel, computes
from tilewright.hardware.measure import contention
from tilewright.hardware.measure.machine import this_machine
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import TargetFile
from tilewright.hardware.units import in_bytes
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Program
from tilewright.program.ir.terms import Case, Read, subterms

_NOMINAL_THREADS = 8
_LARGEST_TILE = 1024  # elements along one variable


class CpuBackend(Backend[CpuTarget]):
    source_suffix = ".c"
    arithmetic = Arithmetic(integers=True, doubles=True)
    packs_weights = packs_nibbles = True

    @staticmethod
    def load_target(file: TargetFile, threads: int | None) -> Target:
        if not file.installed:
            cause = "cpu is measured on this machine, so a file can neither extend nor copy it"
            raise ValueError(f"{cause}; give the target by its name, cpu")
        return host_target(threads)

    @property
    def functions(self) -> Collection[str]:
        return self.target.functions

    @property
    def indirect(self) -> Collection[str]:
        return "read", "replace", "add"

    def emit(self, functions: Sequence[tuple[Kernel, Program]]) -> str:
        return print_kernels(functions, self.target)

    def estimate_us(self, body: Body) -> float:
        return estimate_us(body, self.target)

    def violations(self, kernel: Kernel) -> Iterator[str]:
        for compute in computes(kernel.body):
            for fault in _hint_faults(compute, self.target.lanes):
                yield f"a compute statement {fault}"
            if compute.row and compute.row.buffer.dtype not in (DType.I32, DType.I64):
                yield "the numbers of a scatter's rows must be i32 or i64"

    def load(self, kernels: Mapping[str, Kernel]) -> Executable:
        return Native(kernels, self.target)

    def portable(self) -> Json:
        return {"isa": self.target.isa, "threads": self.target.threads, "dots": [*self.target.dots]}

    @staticmethod
    def restored(portable: Json) -> Target:
        """This machine need not be able to run it."""
        if type(threads := portable["threads"]) is not int or threads < 1:
            raise ValueError(f"a kernel cannot have {threads!r} threads")
        return target_of(
            this_machine(), None, portable["isa"], threads, (*portable.get("dots", ()),)
        )

    def describe(self) -> Mapping[str, Mapping[str, str]]:
        target = self.target
        vectors = {"lanes of f32": str(target.lanes), "registers": str(target.registers)}
        vectors["dot products"] = ", ".join(target.dots) or "none"
        caches = {f"level {n}": in_bytes(size) for n, size in enumerate(target.caches, start=1)}
        return {"vectors": vectors, "caches": caches}

    def listing(self) -> Json:
        return super().listing() | {"processor": self._facts | {"cache_bytes": self.target.caches}}

    @property
    def _facts(self) -> Json:
        return {name: getattr(self.target, name) for name in ("model", "isa", "lanes", "threads")}

    @property
    def shortest_inner_axis(self) -> float:
        return self.target.lanes

    def moving_ns(self, count: int) -> float:
        """It may find these bytes in its caches, and then loads two vectors a cycle."""
        if count <= 2 * self.target.caches[-1]:
            return count / DType.F32.bytes / self.target.peak_multiply_adds_per_ns[DType.F32]
        return super().moving_ns(count)

    def provenance(self) -> Json:
        return {"machine": self._facts | {"compiler": find_compiler().identity}}

    def nominal(self) -> Target:
        return _nominal(self.target)

    def is_busy(self) -> bool:
        return contention.is_busy(self.target.threads)

    def measured_peaks(self, again: bool = False) -> Peaks | None:
        from tilewright.hardware.cpu.peaks import peaks_of  # a cache hit measures nothing

        return peaks_of(self.target, again)

    def adopt(self, report: Mapping[str, Any], threads: int | None = None) -> Target:
        """Unless `threads` are asked for, as many as the kernel was tuned for, or as there are.
        Tiles are whole vectors of the other machine, so ours must be no wider."""
        machine, here = report["machine"], self.target
        isa = machine["isa"] if machine["lanes"] < here.lanes else here.isa
        return host_target(threads or min(int(machine["threads"]), here.threads), isa)

    def misfit(self, report: Mapping[str, Any]) -> str | None:
        """Another model of processor will do, since the kernel is timed again. But a search may
        find a much better kernel than one for other vectors or more cores."""
        if "machine" not in report:
            return "it is for a target file that is also named cpu: give that by --target"
        isa, threads, here = report["machine"]["isa"], report["machine"]["threads"], self.target
        if isa != here.isa:
            return f"it was tuned for {isa}, and this machine uses {here.isa}"
        if threads > here.threads:
            return f"it was tuned for {threads} threads, and this machine has {here.threads}"
        return None


@cache
def _nominal(target: CpuTarget) -> CpuTarget:
    """With a fixed number of threads, so that the real number changes no choice and no bit."""
    scale, rates = _NOMINAL_THREADS / target.threads, target.peak_multiply_adds_per_ns
    return replace(
        target,
        threads=_NOMINAL_THREADS,
        peak_bytes_per_ns=round(target.peak_bytes_per_ns * scale, 6),
        peak_multiply_adds_per_ns={dtype: round(n * scale, 6) for dtype, n in rates.items()},
    )


BACKENDS.register("cpu", CpuBackend)


def _hint_faults(compute: Compute, width: int) -> Iterator[str]:
    """The hints that the C printer cannot follow, with `width` lanes in a vector."""
    lanes, tile, variables = compute.hints.lanes, compute.hints.tile, compute.variables
    if lanes not in (None, *compute.extents, *(() if compute.scan else variables[-1:])):
        yield f"cannot have {lanes} across its lanes"
    for name, size in tile.items():
        unit = width if name == lanes else 1
        if name not in variables or size not in range(unit, _LARGEST_TILE + 1, unit):
            yield f"cannot have a tile of {size} along {name}"
    for name, extent in compute.extents.items():
        if any(v == lanes or tile.get(v, 1) > 1 for v in extent.free):
            yield f"has an extent of {name} that uses a tiled variable"
    for term in (term for term in subterms(compute.value) if isinstance(term, Case)):
        pads = isinstance(term.then, Read) and term.otherwise.is_constant
        if not pads and any(lanes in guard.free for guard in term.guards):
            yield "has a guard along its lanes that is not padding"
