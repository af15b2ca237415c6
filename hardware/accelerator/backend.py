"""The back end for chips that a target file describes."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property, partial

from tilewright.hardware.accelerator.device.script import device_script
from tilewright.hardware.accelerator.emit import print_kernels
from tilewright.hardware.accelerator.rules import violations
from tilewright.hardware.accelerator.simulator.estimate import bytes_moved, estimate
from tilewright.hardware.accelerator.simulator.events import profile
from tilewright.hardware.accelerator.spec.load import load_chip
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.backend import BACKENDS, Arithmetic, Backend, Json, backend_of
from tilewright.hardware.handwritten import Profiled
from tilewright.hardware.ir.kernel import Body, Kernel
from tilewright.hardware.ir.liveness import peak_bytes
from tilewright.hardware.isa.memory import Memory
from tilewright.hardware.profile import FULL_DETAIL
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import TargetFile
from tilewright.hardware.trials import ScriptWriter
from tilewright.hardware.units import counted, in_bytes
from tilewright.program.errors import Place
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Program
from tilewright.program.ir.terms import Apply, subterms


class AcceleratorBackend(Backend[AcceleratorTarget]):
    source_suffix = ".py"
    arithmetic = Arithmetic(rounds_by_storing=True)

    @staticmethod
    def load_target(file: TargetFile, threads: int | None) -> Target:
        return load_chip(file)

    @cached_property
    def functions(self) -> Collection[str]:
        meanings = (i.meaning(own, i.slots) for i in self.target.selectable for own in i.settings())
        terms = subterms(*(term for meaning in meanings for term in meaning.results.values()))
        return {term.function for term in terms if isinstance(term, Apply)}

    @cached_property
    def indirect(self) -> Collection[str]:
        picking = (one for one in self.target.selectable if one.picks)
        uses = {"replace" if one.result in one.picks else "read" for one in picking}
        return uses if DType.I32 in self.target.dtypes else ()

    def emit(self, functions: Sequence[tuple[Kernel, Program]]) -> str:
        return print_kernels(functions, self.target)

    def estimate_us(self, body: Body) -> float:
        found = estimate(body, self.target)
        return math.inf if found.overflow else found.time

    def simulated_us(self, kernel: Kernel) -> float:
        return profile(kernel.body, self.target, FULL_DETAIL).time_us

    def violations(self, kernel: Kernel) -> Iterator[str]:
        return violations(kernel, self.target)

    def obstacles(self, kernel: Kernel) -> Iterator[str]:
        return backend_of(self.target.as_simulated).faults(kernel)

    def profile_source(
        self, file: str, function: str | None, inputs: Mapping[str, object], against: Program | None
    ) -> Profiled:
        from tilewright.hardware.accelerator.nki import profiling  # a search needs none of it

        return profiling.profile_kernel(file, function, inputs, self.target, against)

    @property
    def script_writer(self) -> ScriptWriter | None:
        is_trainium = "nki" in self.target.syntax.modules
        return partial(device_script, target=self.target) if is_trainium else None

    def portable(self) -> Json:
        file = self.target.file
        return super().portable() if file.installed else {"tables": file.tables}

    @staticmethod
    def restored(portable: Json) -> Target:
        if "tables" not in portable:
            return Backend.restored(portable)
        return load_chip(TargetFile("accelerator", portable["tables"], Place("its target"), False))

    def describe(self) -> Mapping[str, Mapping[str, str]]:
        engines = {name: f"{engine.ghz:g} GHz" for name, engine in self.target.engines.items()}
        memories = {name: _size(memory) for name, memory in self.target.memories.items()}
        return {"engines": engines, "memories": memories}

    def listing(self) -> Json:
        memories = {
            name: {"on_chip": m.on_chip, "partitions": m.partitions, "bytes_per_partition": m.bytes}
            for name, m in self.target.memories.items()
        }
        engines = {name: {"ghz": engine.ghz} for name, engine in self.target.engines.items()}
        return {"engines": engines, "memories": memories, "instructions": [*self.target.available]}

    def occupancy(self, body: Body) -> dict[str, int]:
        peaks = peak_bytes(body, self.target)
        return {name: peaks[name] for name, m in self.target.memories.items() if m.on_chip}

    def bytes_moved(self, body: Body) -> float:
        return bytes_moved(body, self.target)


def _size(memory: Memory) -> str:
    if not memory.on_chip:
        return "off the chip"
    return f"{counted(memory.partitions, 'partition')} of {in_bytes(memory.bytes)}"


BACKENDS.register("accelerator", AcceleratorBackend)
