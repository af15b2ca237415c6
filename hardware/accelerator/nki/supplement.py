"""Adds the instructions of supplement.toml to a chip, for as long as a kernel is profiled."""

from __future__ import annotations

import tomllib
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from tilewright.hardware.accelerator.spec.load import load_chip
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.target_file import installed_file, merged

_TABLES = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
TIMED_ONLY = frozenset(_TABLES["timed_only"])


@lru_cache(maxsize=8)
def supplemented(target: AcceleratorTarget) -> AcceleratorTarget:
    """A chip that has other memories than Trainium's stays as it is."""
    if not target.memories.keys() >= installed_file("trn1").tables["memories"].keys():
        return target
    own, added = target.file.tables, {}
    cycles = {name: instruction.cycles.text for name, instruction in target.available.items()}
    for name, table in _TABLES["instructions"].items():
        if table["like"] in cycles and name not in target.instructions:
            cycles[name] = table.get("cycles", "{model}").format(model=cycles[table["like"]])
            added[name] = table | {"cycles": cycles[name]}
    tables = own | {
        "choices": merged(_TABLES["choices"], own.get("choices", {})),
        "instructions": own["instructions"] | added,
    }
    built = load_chip(replace(target.file, tables=tables, installed=True)).instructions
    return replace(target, instructions={**target.instructions, **{n: built[n] for n in added}})
