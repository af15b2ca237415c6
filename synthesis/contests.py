"""Opens the kind of contest that a target needs."""

from __future__ import annotations

from tilewright.program.graph import Graph
from tilewright.synthesis.contest import Contest
from tilewright.synthesis.simulating import SimulatedContest
from tilewright.synthesis.sweeps.contest import MeasuredContest
from tilewright.synthesis.workshop import Workshop


def contest_for(source: Graph, workshop: Workshop, heeds_ranges: bool = True) -> Contest:
    if workshop.target.processor:
        return MeasuredContest(source, workshop)
    return SimulatedContest(source, workshop, heeds_ranges)
