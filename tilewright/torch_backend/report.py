"""Says what was taken from a graph, what was left to torch, and why."""

from __future__ import annotations

import operator
from collections import Counter
from collections.abc import Collection, Sequence

import torch

from tilewright.hardware.backend import backend_of
from tilewright.program.frontends.aten.symbols import shape_of
from tilewright.program.frontends.aten.translation import op_name, place_of
from tilewright.program.json_graph import Json
from tilewright.synthesis.driver.compile_model import CompiledModel
from tilewright.synthesis.results.headline import Headline
from tilewright.torch_backend.partition import Partition
from tilewright.torch_backend.segments import Segment


def graph_report(
    parts: Partition, plans: Sequence[CompiledModel], weights: Collection[torch.fx.Node]
) -> Json:
    inputs = (v for n, v in parts.values.items() if n.op == "placeholder" and n not in weights)
    return {
        "inputs": [_type(value) for value in inputs if isinstance(value, torch.Tensor)],
        "taken": [
            {"ops": _ops(segment), "slices": _slices(segment, compiled), "plan": compiled.report}
            for segment, compiled in zip(parts.segments, plans, strict=True)
        ],
        "left": [
            {"op": op_name(node), "reason": reason, "place": place_of(node)}
            for node, reason in parts.reasons.items()
        ],
    }


def _type(tensor: torch.Tensor) -> str:
    return f"{str(tensor.dtype).removeprefix('torch.')}[{', '.join(map(str, shape_of(tensor)))}]"


def _ops(segment: Segment) -> list[str]:
    return [op_name(node) for node in segment.members if node.target is not operator.getitem]


def summary(report: Json) -> str:
    lines = [f"Tilewright compiled a graph for ({', '.join(report['inputs'])})"]
    for segment in report["taken"]:
        plan, counts = segment["plan"], Counter(segment["ops"])
        ops = ", ".join(op if count == 1 else f"{op} x{count}" for op, count in counts.items())
        lines.append(f"  taken: {ops}")
        figures = f"kernels {len(plan['kernels'])}, launches {plan['plan']['launches']}"
        each = f", for each of {segment['slices']} slices" * (segment["slices"] > 1)
        lines.append(f"    {figures}, {Headline.of(plan).time}{each}")
        hosted = dict.fromkeys((step["op"], step["reason"]) for step in plan["host_ops"])
        lines += [f"    in NumPy: {op}: {reason}" for op, reason in hosted]
        lines += [f"    assumes: {text}" for text in plan["preconditions"]]
    for left in report["left"]:
        place = f" at {left['place']}" if left["place"] else ""
        lines.append(f"  left to torch: {left['op']}{place}: {left['reason']}")
    return "\n".join(lines)


def _slices(segment: Segment, compiled: CompiledModel) -> int:
    return 1 if backend_of(compiled.target).has_device else len(segment.slices.offsets)
