"""Small programs with block sizes forced on them, so that they take the forms of large ones."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from support.pipeline import scheduler_of

from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.target import Target
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.schedulers.accelerator.schedule import scheduled
from tilewright.verifier.smt.solver import Solver


class Forced(NamedTuple):
    """`blocks` has the block size for each axis of a given extent."""

    arguments: str
    lines: str
    blocks: Mapping[int, int]

    @property
    def source(self) -> str:
        body = "".join(f"    {line.strip()}\n" for line in self.lines.split(";"))
        windows = "from numpy.lib.stride_tricks import sliding_window_view"
        return f"import numpy as np\n{windows}\ndef f({self.arguments}):\n{body}"

    def kernel(self, target: Target, solver: Solver) -> Kernel:
        scheduler = scheduler_of(graph := read_source(self.source).graph, target, solver)
        partition = scheduler.partitioner(graph, ())
        schedules = []
        for stage, _ in partition.stages:
            quick = scheduler.initial(stage)
            blocks = {axis: self.blocks.get(extent, extent) for axis, extent in stage.axes}
            schedules.append(scheduled(quick.selector, quick.selection, blocks, stage.loops))
        return scheduler.assemble(partition, schedules).kernel


_QKV = 'q: "f32[{0}, 24]", k: "f32[{1}, 24]", v: "f32[{1}, 40]"'
_MIX = "e = np.exp(s - s.max(1, keepdims=True)); return (e @ v) / e.sum(1, keepdims=True)"
_PLACES = "i, j = np.arange(600)[:, None], np.arange(610)"
FORMS = {
    "running maximum": Forced(
        'x: "f32[130, 100]"',
        "m = x.max(1); return m + np.log(np.exp((x - m[:, None]) / 2).sum(1))",
        {100: 32},
    ),
    "running minimum": Forced(
        'x: "f32[130, 100]"', "return np.exp(x.min(1, keepdims=True) - x).sum(1)", {100: 32}
    ),
    "rescaled product": Forced(_QKV.format(130, 1300), f"s = q @ k.T; {_MIX}", {1300: 1024}),
    "sibling sums": Forced('x: "f32[130, 100]"', "return x.sum(1) * (x * x).sum(1)", {100: 32}),
    "lower triangle": Forced(
        _QKV.format(600, 610),
        f"{_PLACES}; s = np.where(j <= i, q @ k.T, -np.inf); {_MIX}",
        {600: 128},
    ),
    "added mask in blocks": Forced(
        _QKV.format(600, 610),
        f"s = q @ k.T + np.triu(np.full((600, 610), -np.inf), 1); {_MIX}",
        {600: 128, 610: 256},
    ),
    "band": Forced(
        _QKV.format(600, 610),
        f"{_PLACES}; s = np.where((j <= i) & (i - j < 130), q @ k.T, -np.inf); {_MIX}",
        {600: 128, 610: 128},
    ),
    "upper triangle": Forced(_QKV.format(600, 610), "return np.triu(q @ k.T) @ v", {600: 128}),
    "padded halo": Forced(
        'x: "f32[40, 21, 18]", w: "f32[50, 40, 3, 3]"',
        "p = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2));"
        "return np.einsum('chwij,fcij->fhw', p[:, ::2], w)",
        {11: 4, 18: 8},
    ),
    "shifted reads": Forced('x: "f32[130, 102]"', "return x[:, 2:] - x[:, :-2]", {100: 32}),
    "interleaved results": Forced(
        'x: "f32[130, 64]"',
        "a, b = x[:, ::2], x[:, 1::2]; return np.stack([a - b, a * b], -1).reshape(130, 64)",
        {130: 128},
    ),
    "split axis": Forced('x: "f32[2, 24576]"', "return x - x.max(1, keepdims=True)", {2: 1}),
    "few long rows": Forced(_QKV.format(4, 1280), f"s = q @ k.T; {_MIX}", {}),
    "merged axes": Forced(
        'x: "f32[6, 40, 35]"',
        "y = x.reshape(6, 20, 70); return (y / np.abs(y).sum(2, keepdims=True)).reshape(6, 40, 35)",
        {},
    ),
}
