"""How each algorithm fared: the report's `algorithms`."""

from __future__ import annotations

import math
from dataclasses import asdict, dataclass, replace

from tilewright.program.ir.graph import Graph
from tilewright.synthesis.convolution.match import convolutions
from tilewright.synthesis.convolution.propose import DIRECT, MATMUL, algorithm_of
from tilewright.synthesis.fusion.search import workspace_bytes
from tilewright.synthesis.ranking.algorithms import AlgorithmSelection
from tilewright.synthesis.results.winner import Winner
from tilewright.synthesis.schedulers.candidates import Candidate


@dataclass(frozen=True)
class AlgorithmReport:
    """The time of an algorithm's fastest proved kernel, or why it has none."""

    name: str
    time_us: float | None
    workspace_bytes: int | None
    chosen: bool = False
    dropped: str | None = None


def with_algorithms(
    winner: Winner, source: Graph, algorithms: AlgorithmSelection | None = None
) -> Winner:
    """Without a rivalry, only the winner's own algorithm is known."""
    report, found = winner.report, list(convolutions(source))
    name = algorithm_of(report["rewrites"])
    chosen = AlgorithmReport(name, report["time_us"], report["workspace_bytes"], chosen=True)
    entries = [chosen] if found or name != DIRECT else []
    if entries and algorithms:
        others = [entry for entry in _entries(algorithms) if entry.name != name]
        entries += sorted(others, key=lambda entry: entry.time_us or math.inf)
    if found and name == DIRECT and all(conv.is_plain for conv in found):
        same = replace(chosen, chosen=False, dropped=f"it is the same kernel as {MATMUL}")
        entries[:1] = replace(chosen, name=MATMUL), same
    return replace(winner, report=report | {"algorithms": list(map(asdict, entries))})


def _entries(algorithms: AlgorithmSelection) -> list[AlgorithmReport]:
    def timed(name: str, candidate: Candidate) -> AlgorithmReport:
        return AlgorithmReport(
            name, candidate.profile.time_us, workspace_bytes(candidate.fusion.partition)
        )

    ranked = algorithms.direct.ranking.candidates if algorithms.direct else []
    direct = [timed(DIRECT, c) for c in ranked if algorithm_of(c.derivation) == DIRECT]
    return direct[:1] + [
        timed(name, best[0])
        if (best := rival.best)
        else AlgorithmReport(name, None, rival.workspace_bytes, dropped=rival.dropped)
        for name, rival in algorithms.rivals.items()
    ]
