"""The installed targets, as the command line and the service describe them."""

from __future__ import annotations

from dataclasses import dataclass

from pydantic import TypeAdapter

from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import INSTALLED


@dataclass(frozen=True)
class EngineEntry:
    ghz: float


@dataclass(frozen=True)
class MemoryEntry:
    on_chip: bool
    partitions: int
    bytes_per_partition: int


@dataclass(frozen=True)
class ProcessorEntry:
    """Of the machine that answers. In a cluster, a run's report has its worker's."""

    model: str
    isa: str
    lanes: int
    threads: int
    cache_bytes: list[int]


@dataclass(frozen=True)
class TargetEntry:
    name: str
    description: str
    timing: str
    digest: str
    engines: dict[str, EngineEntry]
    memories: dict[str, MemoryEntry]
    instructions: list[str]
    processor: ProcessorEntry | None


@dataclass(frozen=True)
class Catalogue:
    targets: list[TargetEntry]


def catalogue() -> Catalogue:
    entries = [_entry(load_target(name)) for name in INSTALLED]
    return TypeAdapter(Catalogue).validate_python({"targets": entries})


def _entry(target: Target) -> dict[str, object]:
    shared = {name: getattr(target, name) for name in ("name", "description", "timing", "digest")}
    return (
        shared | {"engines": {}, "memories": {}, "processor": None} | backend_of(target).listing()
    )
