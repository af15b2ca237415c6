"""Puts variants and kernels through the floating-point gate, at sizes that NumPy can afford."""

from __future__ import annotations

from collections.abc import Iterator
from functools import cache, partial

from tilewright.program.ir.graph import Graph
from tilewright.synthesis.convolution.propose import is_tiled
from tilewright.synthesis.fusion.partition import Partition, Partitioner
from tilewright.synthesis.fusion.search import FusionPlan
from tilewright.synthesis.rewrites.explore import Variant
from tilewright.verifier.floats.crop import long_versions, small_version
from tilewright.verifier.floats.differential import Failed, Gate, Passed
from tilewright.verifier.floats.hard_inputs import long_trials
from tilewright.verifier.floats.shrink import Small


class FloatCheck:
    def __init__(self, source: Graph, partitioner: Partitioner) -> None:
        self._partitioner = partitioner
        self._small, self._gate = cache(partial(small_version, source)), cache(Gate)
        self._long = cache(partial(long_versions, source))
        self._long_gate = cache(lambda graph: Gate(graph, long_trials(graph)))

    def _versions(self, variant: Variant) -> Iterator[tuple[Gate, Small]]:
        """The small one first."""
        small = self._small(variant.graph)
        yield self._gate(small.source), small
        yield from ((self._long_gate(long.source), long) for long in self._long(variant.graph))

    def variant(self, variant: Variant) -> Passed | Failed:
        gate, small = next(self._versions(variant))
        return gate.test_graph(small.variant, bounds_tiles(variant))

    def sizes(self, fusion: FusionPlan) -> Iterator[tuple[Gate, Partition]]:
        """The fusion plan at each of the gate's sizes, the smallest first."""
        for gate, small in self._versions(fusion.variant):
            cuts = [small.counterparts[node] for node in fusion.partition.cuts]
            yield gate, self._partitioner(small.variant, cuts, fusion.merged, fusion.partition)


def bounds_tiles(variant: Variant) -> bool:
    return is_tiled(step.description for step in variant.derivation)
