"""The graph that runs: torch's share of the operators, and one call for each segment."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch

from tilewright.program.frontends.aten.translation import is_number
from tilewright.torch_backend.partition import Partition
from tilewright.torch_backend.segments import Segment


def rewired(
    module: torch.fx.GraphModule, parts: Partition, calls: Sequence[Callable[..., Any]]
) -> Callable[..., Any]:
    """`calls` run the segments."""
    graph, waiting = torch.fx.Graph(), iter(calls)
    new = {node: value for node, value in parts.values.items() if is_number(value)}
    for step in parts.steps:
        if isinstance(step, Segment):
            call = graph.call_function(next(waiting), tuple(new[read] for read in step.reads))
            for position, written in enumerate(step.writes):
                new[written] = graph.call_function(operator.getitem, (call, position))
        else:
            new[step] = graph.node_copy(step, new.__getitem__)
    forward: Callable[..., Any] = torch.fx.GraphModule(module, graph).forward
    return forward
