"""The back end for NVIDIA GPUs."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence

from tilewright.hardware.backend import BACKENDS, Arithmetic, Backend, Json
from tilewright.hardware.executable import Device
from tilewright.hardware.gpu.codegen.emit import print_kernels
from tilewright.hardware.gpu.codegen.functions import PRIMITIVES
from tilewright.hardware.gpu.cost_model import estimate_us
from tilewright.hardware.gpu.driver import Present, present_gpu
from tilewright.hardware.gpu.launches import violations
from tilewright.hardware.gpu.runtime.compiler import version_of
from tilewright.hardware.gpu.target import GpuFile, GpuTarget, target_of
from tilewright.hardware.ir.kernel import Body, Kernel
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import TargetFile
from tilewright.hardware.units import in_bytes
from tilewright.program.errors import InputError
from tilewright.program.ir.graph import Program


class GpuBackend(Backend[GpuTarget]):
    source_suffix = ".py"
    arithmetic = Arithmetic(integers=True, doubles=True)
    has_device = True

    @staticmethod
    def load_target(file: TargetFile, threads: int | None) -> Target:
        """This machine's GPU can be described without one. Searching then says what is missing."""
        tables = GpuFile.model_validate(file.tables)
        if tables.measured and isinstance(found := present_gpu(), Present):
            return target_of(tables.model_copy(update={"card": found.card}), found.model)
        return target_of(tables)

    @property
    def functions(self) -> Collection[str]:
        return PRIMITIVES

    @property
    def indirect(self) -> Collection[str]:
        return "read", "replace", "add"

    def emit(self, functions: Sequence[tuple[Kernel, Program]]) -> str:
        return print_kernels(functions, self.target)

    def estimate_us(self, body: Body) -> float:
        return estimate_us(body, self.target)

    def violations(self, kernel: Kernel) -> Iterator[str]:
        return violations(kernel.body)

    def device(self) -> Device:
        for package in ("torch", "triton"):
            version_of(package)
        from tilewright.hardware.gpu.runtime.device import TorchDevice  # torch loads slowly

        return TorchDevice(self.target)

    def portable(self) -> Json:
        return {"file": self.target.file.model_dump(mode="json"), "model": self.target.model}

    @staticmethod
    def restored(portable: Json) -> Target:
        return target_of(GpuFile.model_validate(portable["file"]), portable["model"])

    def describe(self) -> Mapping[str, Mapping[str, str]]:
        card = self.target.card
        if self.target.timing == "measured" and not self.target.model:
            return {"card": {"none": str(present_gpu())}}
        figures = {
            "compute capability": str(card.capability / 10),
            "multiprocessors": str(card.multiprocessors),
            "L2 cache": in_bytes(card.l2_bytes),
            "shared memory of a program": in_bytes(card.shared_bytes),
        }
        return {"card": ({"model": self.target.model} if self.target.model else {}) | figures}

    def listing(self) -> Json:
        return {"instructions": sorted(self.functions)}

    def provenance(self) -> Json:
        facts = {"model": self.target.model, "capability": self.target.card.capability}
        if self.target.timing == "measured":
            if not self.target.model:
                remedy = "Choose the target h100, which needs no GPU and estimates its times."
                raise InputError("no_gpu", str(present_gpu()), remedy)
            version_of("torch")
        return {"gpu": facts | {"compiler": f"Triton {version_of('triton')}"}}


BACKENDS.register("gpu", GpuBackend)
