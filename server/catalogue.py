"""The installed targets, as the command line and the service describe them."""

from __future__ import annotations

from dataclasses import dataclass

from tilewright.hardware.target import Target
from tilewright.hardware.target_file import installed_targets, load_target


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
    return Catalogue([_entry(load_target(name)) for name in installed_targets()])


def _entry(target: Target) -> TargetEntry:
    cpu = target.processor
    return TargetEntry(
        target.name,
        target.description,
        target.timing,
        target.digest,
        {name: EngineEntry(engine.ghz) for name, engine in target.engines.items()},
        {
            name: MemoryEntry(m.on_chip, m.partitions, m.bytes)
            for name, m in target.memories.items()
            if not cpu
        },
        list(cpu.functions if cpu else target.available),
        ProcessorEntry(cpu.model, cpu.isa, cpu.lanes, cpu.threads, [*cpu.caches]) if cpu else None,
    )
