"""The files with which a simulated target's ranked kernels are tested and timed on a device."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import lru_cache

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.hardware.trials import SCRIPT, CandidateFile, Trial
from tilewright.program.ir.graph import Program
from tilewright.synthesis.driver.cache import key_of
from tilewright.synthesis.results.naming import CANDIDATES, Presentation
from tilewright.synthesis.results.winner import Winner, kernel_id


@lru_cache(maxsize=32)  # a service writes them for each hit
def program_script(winner: Winner, program: Program, target: Target) -> Mapping[str, str]:
    if (write := backend_of(target).script_writer) is None:
        return {}
    return {SCRIPT: write([_trial(winner, program, target, CANDIDATES)])}


def model_files(regions: Sequence[tuple[Winner, Program]], target: Target) -> Mapping[str, str]:
    """One script for all its kernels, and the candidates of each."""
    if (write := backend_of(target).script_writer) is None or not regions:
        return {}
    trials = [_trial(w, p, target, f"{CANDIDATES}/{p.name}") for w, p in regions]
    return {one.name: one.text for t in trials for one in t.candidates} | {SCRIPT: write(trials)}


def _trial(winner: Winner, program: Program, target: Target, folder: str) -> Trial:
    ranked, found = Presentation(winner, program, target).candidates, dict[str, CandidateFile]()
    for (name, text), kernel in zip(ranked.items(), winner.ranked, strict=True):
        file = CandidateFile(name.replace(CANDIDATES, folder), text, kernel_id(kernel), kernel)
        found.setdefault(file.id, file)
    preparer = winner.preparation.winner.kernel if winner.preparation else None
    key, candidates = key_of(winner, target).digest, list(found.values())
    return Trial(program.name, key, winner.source, candidates, winner.weights, preparer)
