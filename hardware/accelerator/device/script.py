"""Fills `on_device.py` with programs and their kernels. A caller's text is only ever quoted."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Sequence
from importlib.resources import files

from tilewright.hardware.accelerator.device.reference import numpy_function
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.trials import SCRIPT, Trial
from tilewright.program.analysis.exactness import with_exact_steps
from tilewright.program.analysis.picks import index_limits
from tilewright.program.analysis.scales import input_scales
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.functions import FUNCTIONS, Fact
from tilewright.program.ir.graph import Graph, Node
from tilewright.program.ir.operators import Cast, Map
from tilewright.program.ir.ranges import origins, usual_sizes

_BLANK = 'TARGET: str = ""\nPLATFORM: str | None = None\nTRIALS: list[Trial] = []\n'
_LEAST_TOLERANCE = 1e-3  # a device's activation functions are approximations
_SMALL_INTEGERS = range(-8, 9)


def device_script(trials: Sequence[Trial], target: AcceleratorTarget) -> str:
    """NKI itself must find out the platform for a target file, whose name it does not know."""
    graphs = [trial.source.at(usual_sizes(trial.source.dims))[0] for trial in trials]
    lines = [""]
    for number, graph in enumerate(graphs):
        lines += [*numpy_function(f"program_{number}", with_exact_steps(graph)), "", ""]
    platform = target.name if target.file.installed else None
    lines += [f"TARGET = {target.name!a}", f"PLATFORM = {platform!a}", "TRIALS = ["]
    for number, (trial, graph) in enumerate(zip(trials, graphs, strict=True)):
        fields = _fields(trial, graph, f"program_{number}")
        lines += ["    Trial(", *(f"        {line}" for line in fields), "    ),"]
    before, after = files(__package__).joinpath(SCRIPT).read_text("utf-8").split(_BLANK)
    return before + "\n".join([*lines, "]", after])


def _fields(trial: Trial, graph: Graph, function: str) -> Iterator[str]:
    kernels = {"kernel": trial.candidates[0].kernel, "prepare": trial.preparer}
    yield from (f"name={trial.name!a},", f"key={trial.key!a},", f"program={function},")
    yield from ("arguments=[", *(f"    Argument({text})," for text in _arguments(graph)), "],")
    yield f"weights={[*trial.weights]},"
    yield f"sizes={ {name: _told(kernel) for name, kernel in kernels.items() if kernel} },"
    yield f"storage={graph.storage.numpy_name!a},"
    yield f"tolerances={[_tolerance(node.dtype, graph) for node in graph.outputs]},"
    yield from (f"jumps={any(map(_jumps, graph.nodes))},", "candidates=[")
    for one in trial.candidates:
        digest = hashlib.sha256(one.text.encode()).hexdigest()
        yield f"    Candidate({one.name!a}, {one.id!a}, {digest!a}),"
    yield "],"


def _arguments(graph: Graph) -> Iterator[str]:
    scales, limits = input_scales(graph), index_limits(graph)
    for node in graph.inputs:
        dtype = DType.U8 if node.dtype is DType.BOOL else node.dtype  # as the kernel declares it
        if dtype.is_float:
            values = f"scale={scales.get(node, 1.0):.3g}"
        else:
            wanted = range(limits[node]) if node in limits else _SMALL_INTEGERS
            held = node.dtype.integers
            values = f"integers={max(wanted.start, held.start), min(wanted.stop, held.stop)}"
        yield f"{dtype.numpy_name!a}, {node.shape}, {values}"


def _told(kernel: Kernel) -> list[int]:
    """The usual values of the run-time sizes that no argument's shape gives."""
    given = origins([buffer.shape for buffer in kernel.arguments])
    return [dim.usual for dim in kernel.dims if dim not in given]


def _tolerance(result: DType, graph: Graph) -> float:
    if not result.is_float:
        return 0.0
    narrow = (n.dtype for n in graph.nodes if n.dtype.is_narrow_float and n.dtype.has_arithmetic)
    return max(_LEAST_TOLERANCE, result.epsilon, *(4 * dtype.epsilon for dtype in narrow))


def _jumps(node: Node) -> bool:
    if not any(operand.dtype.is_float for operand in node.operands):
        return False
    if isinstance(node.operator, Map):
        function = FUNCTIONS[node.operator.function]
        return function.result == "bool" or Fact.JUMPS in function.facts
    is_coarse = not (node.dtype.is_float and node.dtype.has_arithmetic)
    return isinstance(node.operator, Cast) and is_coarse
