"""Says on which machine a kernel was measured, and how this one runs a kernel from another."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from tilewright.hardware.native.compiler import find_compiler
from tilewright.hardware.native.host import host_target
from tilewright.hardware.target import Target


def machine_entry(target: Target) -> dict[str, Any]:
    """What a report says about where its times were measured, if they were."""
    if (processor := target.processor) is None:
        return {}
    facts = {name: getattr(processor, name) for name in ("model", "isa", "lanes", "threads")}
    return {"machine": facts | {"compiler": find_compiler().identity}}


def target_here(machine: Mapping[str, Any], threads: int | None = None) -> Target:
    """Unless `threads` are asked for, as many as the kernel was tuned for, or as there are cores.
    Tiles are whole vectors of the other machine, so ours must be no wider."""
    here = host_target().processor
    assert here
    count = threads or min(int(machine["threads"]), here.threads)
    return host_target(count, machine["isa"] if machine["lanes"] < here.lanes else None)
