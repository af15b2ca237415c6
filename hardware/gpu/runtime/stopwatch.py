"""Times work on the GPU from a cold L2 cache, without the host's part in launching it.

Each call is captured in a CUDA graph, in turns with a read of three times the cache's size. Its
time is that of the graph, less that of the reads alone."""

from __future__ import annotations

import statistics
from collections.abc import Callable, Sequence
from typing import Any

import torch

_TURNS = 4  # in one graph
_LEAST_US = 0.1


def cold_times_us(calls: Sequence[Callable[[], object]], rounds: int) -> list[float]:
    """Medians over rounds in which all take turns, so that all meet the same clock."""
    size = torch.cuda.get_device_properties(torch.cuda.current_device()).L2_cache_size
    evicting = torch.zeros(3 * size // 4096, 1024, device="cuda")
    stream, pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()

    def captured(call: Callable[[], object]) -> Any:
        call()
        (graph := torch.cuda.CUDAGraph()).capture_begin(pool)
        for _ in range(_TURNS):
            evicting.amax(1)
            call()
        graph.capture_end()
        return graph

    def timed(graph: Any) -> tuple[Any, Any]:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        evicting.amax(1)  # meanwhile the host gets ahead
        start.record()
        graph.replay()
        end.record()
        return start, end

    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        graphs = [*map(captured, [lambda: evicting[0, :0], *calls])]
        events = [[*map(timed, graphs)] for _ in range(rounds + 1)][1:]
    torch.cuda.synchronize()
    empty, *times = ([a.elapsed_time(b) for a, b in own] for own in zip(*events, strict=True))
    # Of the reads alone the least counts, so that other work on the GPU can only add to a time.
    return [max(1e3 * (statistics.median(own) - min(empty)) / _TURNS, _LEAST_US) for own in times]
