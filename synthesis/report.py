"""Turns the ranked candidates of a search into its winner: the report, proof files and trace."""

from __future__ import annotations

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.hardware.kernel import Call, calls
from tilewright.hardware.liveness import peak_bytes
from tilewright.hardware.meaning import Ranges
from tilewright.hardware.trace import perfetto_trace
from tilewright.synthesis.candidates import Candidate
from tilewright.synthesis.repertoire import Match
from tilewright.synthesis.support import integer_preconditions
from tilewright.synthesis.winner import Winner
from tilewright.synthesis.workshop import Workshop
from tilewright.verifier.gate import Failed, Passed
from tilewright.verifier.kernels import KernelQuery
from tilewright.verifier.verdicts import Proved


@dataclass(frozen=True)
class Findings:
    ranking: Sequence[Candidate]
    baseline: Candidate
    gate: Passed | Failed  # how the first of the ranking fared
    floor_us: float
    variants: int
    readings: Sequence[str]  # of literals as exact constants


def winner_of(findings: Findings, workshop: Workshop) -> Winner:
    best, target = findings.ranking[0], workshop.target
    kernel, timed, gate = best.assembly.kernel, best.profile, findings.gate
    proofs = _proof_files(best, workshop)
    report: dict[str, Any] = {
        "verdict": "proved",
        "target": target.name,
        "timing": target.timing,
        "time_us": timed.time_us,
        "baseline_us": findings.baseline.profile.time_us,
        "floor_us": findings.floor_us,
        "busiest_engine": max(timed.busy_us, key=timed.busy_us.__getitem__),
        "engines": {
            n: {"busy_us": us, "share": us / timed.time_us} for n, us in timed.busy_us.items()
        },
        "memory": dict(peak_bytes(kernel.body, target)),
        "instructions": timed.instructions,
        "rewrites": best.derivation,
        "proof": {
            "rewrites": len(best.rewrites),
            "instructions": len(best.matches),
            "kernel": len(best.validation.queries),
            "queries": len(proofs) - 1,
        },
        "float_gate": {"passed": not isinstance(gate, Failed), "trials": gate.trials}
        | ({"reason": gate.reason} if isinstance(gate, Failed) else {}),
        "preconditions": [*_preconditions(best), *findings.readings],
        "candidates": [
            {"time_us": c.profile.time_us, "rewrites": c.derivation} for c in findings.ranking
        ],
        "search": {
            "seconds": round(workshop.seconds, 3),
            "stop": "budget" if workshop.cut_short else "exhausted",
            "enumerated": workshop.enumerated,
            "proved": workshop.proved,
            "profiled": workshop.profiled,
            "variants": findings.variants,
            "dropped": dict(Counter(workshop.dropped)),
        },
    }
    return Winner(kernel, best.design.variant.graph, report, proofs, perfetto_trace(timed, target))


def _preconditions(best: Candidate) -> list[str]:
    return [*_valid_ranges(best.matches), *integer_preconditions(best.design.variant.graph)]


def _valid_ranges(matches: Sequence[Match]) -> list[str]:
    restrictions = (r for match in matches for r in match.form.restrictions)
    ranges = (f"{r.name} is only given {_in_words(r.valid)}" for r in restrictions)
    return list(dict.fromkeys(ranges))


def _in_words(valid: Ranges) -> str:
    if len(valid) == 1 and -valid[0][0] == valid[0][1] > 3e38:
        return "finite values"
    return " or ".join(
        f"{low:.3g}" if low == high else f"{low:.3g} to {high:.3g}" for low, high in valid
    )


class _Part(NamedTuple):
    """One proof behind a winner."""

    layer: str
    subject: str
    proof: Proved
    step: int | None = None  # of the report's rewrites, from 1
    calls: Sequence[Call] = ()
    preconditions: Sequence[str] = ()  # on values, besides the proof's own


def _parts(best: Candidate, workshop: Workshop) -> Iterator[_Part]:
    for step, rewrite in enumerate(zip(best.derivation, best.rewrites, strict=True), start=1):
        yield _Part("rewrite", *rewrite, step)
    for match in best.matches:
        if isinstance(verdict := workshop.verdicts[match], Proved):
            uses = [call for call, (_, way) in best.assembly.origins.items() if way.match is match]
            yield _Part("instruction", str(match.form), verdict, None, uses, _valid_ranges([match]))
    subject = "the kernel equals the rewritten program"
    yield _Part("kernel", subject, best.validation, preconditions=_preconditions(best))


def _proof_files(best: Candidate, workshop: Workshop) -> dict[str, str]:
    places = {call: n for n, call in enumerate(calls(best.assembly.kernel.body), start=1)}
    files, index, numbers = {}, [], Counter[str]()
    for part in _parts(best, workshop):
        for query in part.proof.queries:
            numbers[part.layer] += 1
            name = f"{part.layer}_{numbers[part.layer]:03}.smt2"
            files[name] = query.script
            about = query.calls if isinstance(query, KernelQuery) else part.calls
            index.append(
                {
                    "file": name,
                    "layer": part.layer,
                    "subject": part.subject,
                    "shows": query.claim,
                    "step": part.step,
                    "instructions": [
                        {"number": number, "name": call.instruction}
                        for call, number in places.items()
                        if call in about
                    ],
                    "preconditions": [*part.proof.preconditions, *part.preconditions],
                }
            )
    return files | {"index.json": json.dumps({"version": 1, "queries": index}, indent=1)}
