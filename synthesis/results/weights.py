"""Takes the work on constant weights out of a search, and gives the winner a kernel for it."""

from __future__ import annotations

from collections.abc import Sequence

from tilewright.program.ir.graph import Graph
from tilewright.synthesis.context.context import Context
from tilewright.synthesis.ranking.baseline import Baseline
from tilewright.synthesis.ranking.ranking import Ranking, WeightSplit
from tilewright.synthesis.ranking.strategies import by_estimate, variants_of
from tilewright.synthesis.ranking.weights import best_split
from tilewright.synthesis.results.report import Findings, prepared, winner_of
from tilewright.synthesis.results.winner import Winner


class ConstantWeights:
    """`ranking` is for the rest of the source, which is all of it if there are no weights."""

    def __init__(self, source: Graph, weights: Sequence[int], context: Context) -> None:
        self._weights, self._context = weights, context
        split = best_split(source, weights, context) if weights else None
        self._preparers = {split: self._preparer(split)} if split else {}
        self.ranking = Ranking(split.parts.rest if split else source, context, split)

    def winner(self, source: Graph, findings: Findings, readings: Sequence[str]) -> Winner:
        """The convolution algorithm that won may prepare its weights in another way."""
        if not (split := findings.ranking.split):
            return winner_of(source, findings, readings)
        preparer = self._preparers.get(split) or self._preparer(split)
        return prepared(winner_of(source, findings, readings), self._weights, split, preparer)

    def _preparer(self, split: WeightSplit) -> Winner:
        """Its kernel runs once, so it is neither tuned nor compared."""
        ranking = Ranking(graph := split.parts.preparing, self._context.aside())
        ranking.context.begin("rewriting", share=1.0)
        by_estimate(ranking, variants := variants_of(graph, ranking.context))
        graphs = [variant.graph for variant in variants]
        return winner_of(graph, Findings(ranking, Baseline(), graphs, "heuristic"))
