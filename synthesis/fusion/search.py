"""Searches for the places at which a graph is best cut into stages."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Protocol

from tilewright.hardware.backend import backend_of
from tilewright.program.ir.graph import Node
from tilewright.program.ir.operators import Contract, Pad
from tilewright.program.ir.sizes import highest
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.fusion.cuts import (
    MOST_FUSED,
    around_wide_values,
    bounded,
    cuttable,
    is_reduction,
    repeating,
    shared_products,
)
from tilewright.synthesis.fusion.partition import Partition, Partitioner
from tilewright.synthesis.fusion.roofline import floor_us, traffic_ns
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.rewrites.explore import Variant

_SHORTER_STAGES = 12, 5  # tried too, for where a long stage does not fit or cannot be proved
_WORTH_GAINING = 0.985  # a fusion plan must be able to bring the best time below this share


@dataclass(frozen=True, eq=False)
class FusionPlan:
    """A variant, cut into stages. `score` is from quick tuning, in microseconds."""

    variant: Variant
    partition: Partition
    merged: bool
    score: float


class Scorer(Protocol):
    """The part of a scheduler that fusion goes by."""

    context: Context
    partitioner: Partitioner

    def score(self, stage: Stage) -> float: ...


def unfused(variant: Variant, scorer: Scorer) -> FusionPlan:
    """One stage for each operator. Raises `Infeasible` if the target cannot compute one."""
    cuts = bounded(variant.graph, cuttable(variant.graph))
    return scored(variant, scorer.partitioner(variant.graph, cuts, False), False, scorer)


def scored(variant: Variant, partition: Partition, merged: bool, scorer: Scorer) -> FusionPlan:
    score = 0.0
    for position, (stage, _) in enumerate(partition.stages):
        scorer.context.budget.checkpoint()
        score += scorer.score(stage) * partition.runs(position)
    return FusionPlan(variant, partition, merged, score)


class FusionSearch:
    """Tries sets of cuts of one variant, each once."""

    def __init__(self, variant: Variant, scorer: Scorer) -> None:
        self.variant, self.graph = variant, variant.graph
        self.scorer, self.context = scorer, scorer.context
        self.users = users = cuttable(variant.graph)
        self.factors = frozenset(
            n for n, some in users.items() if any(isinstance(u.operator, Contract) for u in some)
        )
        self.joints = self.factors.union(filter(is_reduction, users))
        self.least_workspace = math.inf  # of the fusion plans that were past the limit
        self._tried: dict[frozenset[Node], FusionPlan | None] = {}

    @property
    def fusions(self) -> list[FusionPlan]:
        return list(filter(None, self._tried.values()))

    def start(self) -> None:
        """Find one fusion plan, with the fewest cuts."""
        any(self._score(cuts) < math.inf for cuts in self._seeds())

    def sample(self) -> None:
        """Also try keeping the factors of products, which saves computing them for each block."""
        self.start()
        if len(self.users) <= MOST_FUSED:
            self._score(self.factors)

    def explore(self) -> frozenset[Node]:
        return min(self._seeds(), key=self._score)

    def refine(self) -> None:
        best = self.explore()
        for node in (node for node in self.graph.nodes if node in self.joints):
            if not self.context.budget.expired():
                best = min(best, bounded(self.graph, best ^ {node}), key=self._score)

    def _seeds(self) -> Iterator[frozenset[Node]]:
        periodic = repeating(self.graph, self.users)
        if narrow := around_wide_values(self.graph, self.users):
            yield bounded(self.graph, narrow, weighed=True)
        # Results of several shapes, such as gradients, are stages that would each repeat a product.
        several = len({output.shape for output in self.graph.outputs}) > 1
        if several and (shared := shared_products(self.users)):
            computed = (node for node in self.factors if not isinstance(node.operator, Pad))
            yield bounded(self.graph, shared.union(computed))
        if len(self.users) > MOST_FUSED:  # short stages are the quickest to lower
            yield bounded(self.graph, periodic, _SHORTER_STAGES[0], weighed=True)
        yield bounded(self.graph, periodic, weighed=True)
        yield from (bounded(self.graph, c | periodic) for c in (self.factors, self.joints))
        yield bounded(self.graph, ())
        yield from (bounded(self.graph, (), most) for most in _SHORTER_STAGES)
        if self.context.policy.workspace_limit is not None:
            yield frozenset()

    def _score(self, cuts: frozenset[Node]) -> float:
        if not self.context.ablation.fusion:
            cuts = frozenset(self.users)
        if cuts not in self._tried:
            self._tried[cuts] = None
            with self.context.attempt():
                self._tried[cuts] = self._fusion(cuts)
        fusion = self._tried[cuts]
        return fusion.score if fusion else math.inf

    def _fusion(self, cuts: frozenset[Node]) -> FusionPlan | None:
        context, merged = self.context, self.context.ablation.fusion
        context.budget.checkpoint()
        context.stats.counts["designs"] += 1
        partition = self.scorer.partitioner(self.graph, cuts, merged)
        if not fits_workspace(partition, context):
            self.least_workspace = min(self.least_workspace, highest(partition.workspace_bytes))
            return None
        if not may_win(partition, self.scorer):
            return None
        return scored(self.variant, partition, merged, self.scorer)


def fits_workspace(partition: Partition, context: Context) -> bool:
    limit = context.policy.workspace_limit
    if limit is not None and highest(partition.workspace_bytes) > limit:
        context.stats.drop("it needs more workspace than the limit")
        return False
    return True


def may_win(partition: Partition, scorer: Scorer) -> bool:
    """By the graph's floor, and its traffic with each scratch buffer written and read once."""
    stats, target = scorer.context.stats, scorer.partitioner.target
    if not stats.best_us:
        return True
    scratch_ns = 2 * backend_of(target).moving_ns(partition.workspace_bytes)
    moving_us = target.launch_us + (traffic_ns(partition.graph, target) + scratch_ns) / 1e3
    least_us = max(floor_us([partition.graph], scorer.partitioner), moving_us)
    if least_us > stats.best_us * _WORTH_GAINING:
        stats.drop("the floor of its fusion plan is too near the best time, or above it")
        return False
    return True
