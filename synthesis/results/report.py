"""Turns the ranked candidates of a search into its winner: the report, proof files and trace."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Literal

from tilewright.hardware.backend import Json, Peaks, backend_of
from tilewright.hardware.ir.kernel import calls
from tilewright.hardware.profile import perfetto_trace
from tilewright.program.ir.graph import Graph
from tilewright.program.ir.ranges import resolved, usual_sizes
from tilewright.program.ir.sizes import usual
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.convolution.match import convolutions
from tilewright.synthesis.convolution.propose import DIRECT, MATMUL, algorithm_of, is_tiled
from tilewright.synthesis.ranking.algorithms import AlgorithmSelection
from tilewright.synthesis.ranking.baseline import Baseline
from tilewright.synthesis.ranking.ranking import Ranking, WeightSplit
from tilewright.synthesis.results import figures, proof_files, proof_index, sweep
from tilewright.synthesis.results.proof_index import Filed
from tilewright.synthesis.results.winner import Construction, Preparation, Rival, Winner
from tilewright.synthesis.schedulers.base import AnyScheduler
from tilewright.synthesis.schedulers.candidates import Candidate

Stop = Literal["exhausted", "budget", "heuristic", "adapted", "inherited"]

_MOST_RANKED = 8  # and the baseline
_FUNNEL = "variants", "designs", "enumerated", "kernels", "proved", "profiled"
_OF_PREPARER = "time_us", "floor_us", "workspace_bytes", "rewrites", "float_gate", "preconditions"


@dataclass(frozen=True)
class Findings:
    ranking: Ranking
    baseline: Baseline
    variants: Sequence[Graph]  # the floor is the least of theirs
    stop: Stop
    nearest: Winner | None = None  # that was adapted


def winner_of(source: Graph, findings: Findings, readings: Sequence[str] = ()) -> Winner:
    """`readings` are those of the source's literals as exact constants."""
    context, scheduler = findings.ranking.context, findings.ranking.scheduler
    ranked, baseline, target = _kept(findings), findings.baseline, context.machine
    best, gated = ranked[0], findings.ranking.gated
    kernel, variant, partition = best.assembly.kernel, best.fusion.variant, best.fusion.partition
    parts = list(proof_files.parts_of(best, context.session))
    filed = proof_index.filed(parts, {call: n for n, call in enumerate(calls(kernel.body), 1)})
    before = baseline.fusion.partition if baseline.fusion else None
    backend, partitioner = backend_of(target), scheduler.partitioning(target)
    peaks = figures.peaks_for(findings.variants, partitioner, best.profile.time_us)
    baseline_us = baseline.candidate.profile.time_us if baseline.candidate else baseline.time_us
    report = {
        "verdict": "proved",
        "target": target.name,
        "timing": target.timing,
        **figures.candidate_figures(best, scheduler),
        "baseline_us": baseline_us,
        "baseline": {"tuning": baseline.tuning, "stages": len(before.stages) if before else None},
        **figures.floor_entries(findings.variants, partitioner, peaks),
        "on_chip": figures.on_chip_figure(kernel.body, target),
        "roofline": figures.roofline(best, target, peaks),
        **filed.report,
        "float_gate": {
            "passed": True,
            "trials": gated[best].trials,
            "bound": "tile" if is_tiled(best.derivation) else "element",
        },
        "preconditions": [*proof_files.preconditions(best), *readings],
        "graph": {
            "before": figures.graph_figure(before.graph if before else source, before),
            "after": figures.graph_figure(variant.graph, partition),
        },
        "candidates": [
            {"rank": rank, "file": f"candidates/{rank}{backend.source_suffix}"}
            | figures.candidate_figures(c, scheduler)
            | {"baseline": c is baseline.candidate, "gated": c in gated}
            for rank, c in enumerate(ranked, start=1)
        ],
        **({"sizes": _across_the_range(best, findings, peaks)} if variant.graph.dims else {}),
        "search": _search(findings, context, len(ranked)),
        **backend.provenance(),
    }
    policy = replace(context.policy, budget=context.budget.seconds, const=(), inplace=())
    return Winner(
        kernel,
        variant.graph,
        resolved(report, usual_sizes(source.dims)),
        filed.with_index(),
        perfetto_trace(best.profile, target),
        source,
        replace(policy, reuse_shapes=findings.nearest is not None),
        _construction(best, scheduler),
        tuple(_rival(candidate, scheduler) for candidate in ranked[1:]),
        hints=proof_files.hints_of(parts),
    )


def _construction(found: Candidate, scheduler: AnyScheduler) -> Construction:
    fusion, holds = found.fusion, found.assembly.holds
    cuts = tuple(node for node in fusion.variant.graph.nodes if node in fusion.partition.cuts)
    traces, small = (tuple(map(scheduler.record, own)) for own in (found.schedules, found.small))
    return Construction(fusion.variant.derivation, cuts, fusion.merged, traces, holds, small)


def _rival(found: Candidate, scheduler: AnyScheduler) -> Rival:
    """How it was made is kept only if a device may rank it first."""
    kept = _construction(found, scheduler) if backend_of(scheduler.target).script_writer else None
    return Rival.of(found.assembly.kernel, found.fusion.variant.graph, kept)


def prepared(
    winner: Winner, weights: Sequence[int], split: WeightSplit, preparer: Winner
) -> Winner:
    """The winner for the rest of a program, joined with the one that prepares its weights."""
    steps = proof_index.step_parts("split", split.steps, split.proofs)
    filed = proof_index.joined(proof_index.filed(steps, {}), Filed.of(winner), Filed.of(preparer))
    report, other = winner.report | filed.report, preparer.report
    report |= {
        "rewrites": [step.description for step in split.steps] + report["rewrites"],
        "preconditions": list(dict.fromkeys(report["preconditions"] + other["preconditions"])),
        "graph": report["graph"] | {"prepare": other["graph"]["after"]},
        "prepare": {name: other[name] for name in _OF_PREPARER},
    }
    bare, hints = replace(preparer, proofs={}, trace="", rivals=()), proof_files.hints_of(steps)
    preparation = Preparation(tuple(weights), split.steps, split.parts.rest, bare, hints)
    return replace(winner, report=report, proofs=filed.with_index(), preparation=preparation)


def _across_the_range(best: Candidate, findings: Findings, peaks: Peaks | None) -> Json:
    """A search that is in a hurry times only the usual sizes."""
    graph, context = best.fusion.variant.graph, findings.ranking.context
    scheduler, typical, rows = findings.ranking.scheduler, usual_sizes(graph.dims), []
    partitioner, kernel = scheduler.partitioning(context.machine), best.assembly.kernel
    for sizes in sweep.points(graph) if context.policy.strategy == "profile" else [typical]:
        variants = [variant.at(sizes)[0] for variant in findings.variants]
        time = best.profile.time_us if sizes == typical else scheduler.time_at(kernel, sizes)
        rows.append((sizes, time, figures.floor_entries(variants, partitioner, peaks)["floor_us"]))
    small = {"small_elements": kernel.small.most} if kernel.small else {}
    return sweep.sizes_entry(graph.dims, rows) | small


def _kept(findings: Findings) -> list[Candidate]:
    ranked = enumerate(findings.ranking.candidates)
    return [c for rank, c in ranked if rank < _MOST_RANKED or c is findings.baseline.candidate]


def _search(findings: Findings, context: Context, ranked: int) -> Json:
    stats, nearest = context.stats, findings.nearest
    seconds, counts = context.budget.elapsed, stats.counts
    ends = [*(began for _, began in stats.phases[1:]), seconds]
    funnel = {name: counts[name] for name in _FUNNEL} | {"ranked": ranked}
    busy = 2 * sum(stats.loads) > len(stats.loads)
    measuring = {"measured": counts["measured"], "busy": busy}
    return {
        "seconds": round(seconds, 3),
        "stop": findings.stop,
        **{name: counts[name] for name in ("enumerated", "proved", "profiled", "variants")},
        **(measuring if context.target.timing == "measured" else {}),
        "funnel": [{"stage": name, "count": count} for name, count in funnel.items()],
        "dropped": dict(stats.dropped.most_common()),
        "bugs": list(stats.bugs),
        "history": [{"seconds": round(when, 3), "time_us": us} for when, us in stats.history],
        "phases": [
            {"name": name, "start": round(began, 3), "seconds": round(end - began, 3)}
            for (name, began), end in zip(stats.phases, ends, strict=False)
        ],
        "adapted_from": _adapted_from(nearest) if nearest else None,
    }


def _adapted_from(nearest: Winner) -> Json:
    inputs = nearest.source.inputs
    types = [{"dtype": str(node.dtype), "shape": [*map(usual, node.shape)]} for node in inputs]
    return {"inputs": types, "time_us": nearest.report["time_us"]}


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
    """With the report's `algorithms`. Without a selection, only the winner's own is known."""
    report, found = winner.report, list(convolutions(source))
    name = algorithm_of(report["rewrites"])
    chosen = AlgorithmReport(name, report["time_us"], report["workspace_bytes"], chosen=True)
    entries = [chosen] if found or name != DIRECT else []
    if entries and algorithms:
        others = [entry for entry in _algorithm_reports(algorithms) if entry.name != name]
        entries += sorted(others, key=lambda entry: entry.time_us or math.inf)
    if found and name == DIRECT and all(conv.is_plain for conv in found):
        same = replace(chosen, chosen=False, dropped=f"it is the same kernel as {MATMUL}")
        entries[:1] = replace(chosen, name=MATMUL), same
    return replace(winner, report=report | {"algorithms": list(map(asdict, entries))})


def _algorithm_reports(algorithms: AlgorithmSelection) -> list[AlgorithmReport]:
    def timed(name: str, found: Candidate) -> AlgorithmReport:
        return AlgorithmReport(
            name, found.profile.time_us, usual(found.fusion.partition.workspace_bytes)
        )

    ranked = algorithms.direct.candidates if algorithms.tried else []
    direct = [timed(DIRECT, c) for c in ranked if algorithm_of(c.derivation) == DIRECT]
    return direct[:1] + [
        timed(name, best)
        if (best := other.best)
        else AlgorithmReport(name, None, other.workspace_bytes, dropped=other.dropped)
        for name, other in algorithms.others.items()
    ]
