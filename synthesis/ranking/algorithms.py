"""Enters the other algorithms into a search, once the convolutions as written have a time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache

from tilewright.program.ir.graph import Graph, Node
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.convolution.propose import ALGORITHMS, Proposal, Proposer, is_tiled
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.search import (
    FusionPlan,
    fits_workspace,
    may_win,
    scored,
    workspace_bytes,
)
from tilewright.synthesis.ranking.ranking import Ranking
from tilewright.synthesis.ranking.weights import WeightSplit, divisions
from tilewright.synthesis.rewrites.explore import Variant
from tilewright.synthesis.schedulers.base import scheduler_for
from tilewright.synthesis.schedulers.candidates import Candidate
from tilewright.verifier.floats.differential import Failed
from tilewright.verifier.floats.rules import Rule, new_values

_HEURISTIC_REACH = 0.8  # times the estimate of the direct convolution
_WORTH_TUNING = 1.5  # times the best time
_ROUNDS = 3  # in which kernels that take different arguments are timed by turns


@dataclass(frozen=True, eq=False)
class Field:
    """Kernels compete in one ranking only if they take the same arguments. With const arguments
    each algorithm prepares its own."""

    ranking: Ranking
    division: WeightSplit | None = None


@dataclass
class Algorithm:
    """An algorithm's fusion plans, with their fields. `dropped` is why the last one went no
    further."""

    fusions: dict[FusionPlan, Field] = field(default_factory=dict)
    workspace_bytes: int | None = None  # the least of any fusion plan
    dropped: str = "by the estimate it cannot win"

    @property
    def best(self) -> tuple[Candidate, Field] | None:
        entered = (
            (c, f) for d, f in self.fusions.items() for c in f.ranking.candidates if c.fusion is d
        )
        return min(entered, key=lambda pair: pair[1].ranking.scheduler.rank(pair[0]), default=None)


class AlgorithmSelection:
    """`division` is the one that the convolutions as written have, if there are `weights`."""

    def __init__(
        self,
        source: Graph,
        context: Context,
        weights: Sequence[int] = (),
        division: WeightSplit | None = None,
    ) -> None:
        self.source, self.context, self.weights = source, context, weights
        self.division, self.scheduler = division, scheduler_for(source, context)
        self.rivals: dict[str, Algorithm] = {}
        self.direct: Field | None = None
        self.won: Field | None = None
        costs = self.scheduler.convolution_costs(context.target)
        self._proposer = cache(lambda variant: Proposer(variant, costs, weights))
        self._proposals, self._apart = cache(self._propose), cache(self._field_apart)
        self._gate = cache(self.scheduler.float_check.variant)
        self._searching = context.policy.strategy == "profile"
        self._prunes = context.ablation.pruned_algorithms
        self._reach = costs.reach if self._searching else _HEURISTIC_REACH

    @property
    def variants(self) -> list[Variant]:
        """Those that the nearest shape may have taken, if they need no `prepare` of their own."""
        proposals = () if self.weights else self._proposals(Variant(self.source))
        return [proposal.variant for proposal in proposals]

    def share(self, whole: float) -> float:
        """Of the budget, for a phase. The other algorithms get half, until they have been tried."""
        return whole / 2 if not self.direct and self._proposals(Variant(self.source)) else whole

    def _propose(self, variant: Variant) -> list[Proposal]:
        context = self.context
        with context.attempt():
            if context.ablation.rewrites:
                return self._proposer(variant).proposals(self._reach if self._prunes else math.inf)
        return []

    def challenge(self, ranking: Ranking, share: float) -> None:
        """The ranking has the direct kernels. The heuristic tries one rival fusion plan at most."""
        leader, self.direct = ranking.candidates[0].fusion, Field(ranking, self.division)
        base = (self.division.variant if self.division else leader.variant) or Variant(self.source)
        with self.context.attempt():
            self.rivals = {n: Algorithm() for n in ALGORITHMS if self._proposer(base).applies(n)}
        proposals = self._proposals(base)
        if proposals:
            self.context.begin("trying other convolution algorithms", share)
        for name in dict.fromkeys(proposal.name for proposal in proposals):
            rival = self.rivals.setdefault(name, Algorithm())
            rival.dropped = "the heuristic tries only the algorithm with the best estimate"
            for proposal in (proposal for proposal in proposals if proposal.name == name):
                if self._searching or not any(other.fusions for other in self.rivals.values()):
                    with self._trying(rival):
                        self._fusion(proposal, rival, self.direct)
            with self._trying(rival):
                self._enter(rival, leader)
        if self._searching:
            self._tune(leader)

    @contextmanager
    def _trying(self, rival: Algorithm) -> Iterator[None]:
        before = self.context.stats.dropped.copy()
        with self.context.attempt():
            yield
        rival.dropped = next(reversed(self.context.stats.dropped - before), rival.dropped)

    def _fusion(self, proposal: Proposal, rival: Algorithm, direct: Field) -> None:
        context, variant, cuts, own = self.context, proposal.variant, proposal.cuts, direct
        context.budget.checkpoint()
        context.stats.counts["designs"] += 1
        steps = (move for move in variant.derivation if is_tiled([move.description]))
        if any(new_values(move.before, move.after, move.leaves) for move in steps):
            context.stats.drop(Rule.OVERFLOW.broken)
            return
        if self.weights:
            own = self._apart(variant)
            cuts = _counterparts(cuts, variant.graph, own.ranking.source)
            variant = Variant(own.ranking.source)
        partition = self.scheduler.partitioner(variant.graph, cuts, context.ablation.fusion)
        needed = workspace_bytes(partition)
        if rival.workspace_bytes is None or needed < rival.workspace_bytes:
            rival.workspace_bytes = needed
        if not fits_workspace(partition, context) or (
            self._prunes and not may_win(partition, self.scheduler)
        ):
            return
        if isinstance(outcome := self._gate(proposal.variant), Failed):
            context.stats.drop(f"it failed the float gate {outcome.reason}")
            return
        rival.fusions[scored(variant, partition, context.ablation.fusion, self.scheduler)] = own

    def _field_apart(self, variant: Variant) -> Field:
        if not (division := next(divisions(variant, self.weights, self.scheduler), None)):
            self.context.budget.require()
            raise Infeasible("its rewrites were not proved")
        return Field(Ranking(division.parts.rest, self.context), division)

    def _enter(self, rival: Algorithm, direct: FusionPlan) -> None:
        """Its best fusion plan in each field, with quick schedules."""
        for own in dict.fromkeys(rival.fusions.values()):
            self.context.budget.checkpoint()
            fusions = [fusion for fusion, other in rival.fusions.items() if other is own]
            fusions.sort(key=lambda fusion: fusion.score)
            if self._searching:
                fusions = own.ranking.scheduler.shortlist(fusions) or fusions
            elif fusions[0].score >= direct.score:
                self.context.stats.drop(
                    "its quick estimate is above that of the direct convolution"
                )
                continue
            own.ranking.enter_quickly(fusions[0], stands=self._searching)

    def _tune(self, direct: FusionPlan) -> None:
        """Quick schedules can be poor, so it is enough to be ahead of the direct fusion plan's."""
        bests = [best for rival in self.rivals.values() if (best := rival.best)]
        for found, own in sorted(bests, key=lambda best: best[1].ranking.scheduler.rank(best[0])):
            close = own.ranking.scheduler.rank(found) < _WORTH_TUNING * (
                self.context.stats.best_us or math.inf
            )
            if close or found.fusion.score < direct.score or not self._prunes:
                own.ranking.enter_tuned(found.fusion)

    def settle(self, ranking: Ranking) -> Ranking:
        """The ranking with the fastest kernel: this one, or that of a rival."""
        bests = (best[1] for rival in self.rivals.values() if (best := rival.best))
        fields = list(dict.fromkeys([self.direct or Field(ranking, self.division), *bests]))
        for own in fields:
            own.ranking.scheduler.finish(own.ranking.candidates)
        for number in range(_ROUNDS if len(fields) > 1 else 0):
            for own in fields if self.context.budget.left > self.context.budget.reserve else ():
                with self.context.attempt():
                    own.ranking.scheduler.retime(own.ranking.candidates, keep_faster=number > 0)
        self.won = min(
            fields, key=lambda own: own.ranking.scheduler.rank(own.ranking.candidates[0])
        )
        return self.won.ranking


def _counterparts(nodes: frozenset[Node], whole: Graph, rest: Graph) -> frozenset[Node]:
    """Of those nodes of a graph that are left in it when its work on the weights has moved out."""
    found, pairs = dict[Node, Node](), list(zip(whole.outputs, rest.outputs, strict=True))
    while pairs:
        old, new = pairs.pop()
        if old not in found and old.operator == new.operator:
            found[old] = new
            pairs += zip(old.operands, new.operands, strict=True)
    return frozenset(found[node] for node in nodes if node in found)
