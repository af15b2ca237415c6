"""A plan: a flat list of steps over numbered tensors, with the kernels that the steps launch."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

from tilewright.hardware.backend import backend_of
from tilewright.hardware.ir.kernel import Buffer, Kernel
from tilewright.hardware.target import Target
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.graph import Graph, Program
from tilewright.program.ir.model import Port
from tilewright.program.ir.operators import TensorType
from tilewright.program.ir.ranges import Sizes, dims_in, resolved, usual_sizes
from tilewright.program.ir.sizes import Dim
from tilewright.synthesis.results.winner import Winner


@dataclass(frozen=True)
class Launch:
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    kernel: str


@dataclass(frozen=True)
class OnHost:
    reads: tuple[int, ...]
    writes: tuple[int, ...]
    graph: Graph
    label: str


@dataclass(frozen=True)
class Alias:
    """One tensor's memory under another shape, where a copy would have been."""

    reads: tuple[int]
    writes: tuple[int]


Step = Launch | OnHost | Alias


class Binding(NamedTuple):
    port: Port
    tensor: int


@dataclass(frozen=True, eq=False)
class Plan:
    name: str
    tensors: tuple[TensorType, ...]
    inputs: tuple[Binding, ...]
    outputs: tuple[Binding, ...]
    weights: Mapping[int, Array]  # by tensor; they may be prepared when they are first asked for
    steps: tuple[Step, ...]
    kernels: Mapping[str, Kernel]
    setup: tuple[Launch, ...] = ()  # run once, on weights; what they write is then a weight too
    sizes: Sizes = field(default_factory=dict)  # that its kernels are told, once it is `at` them
    inplace: tuple[tuple[int, int], ...] = ()  # outputs that lie in inputs, by their positions

    def shared(self, step: Step) -> dict[int, int]:
        """The tensors that the step leaves in the memory of others, with those."""
        if isinstance(step, Launch):
            return {
                step.writes[new]: step.reads[old] for new, old in self.kernels[step.kernel].inplace
            }
        return {step.writes[0]: step.reads[0]} if isinstance(step, Alias) else {}

    @cached_property
    def dims(self) -> tuple[Dim, ...]:
        """A step may use a size as a number, as a mean does, though no tensor has it as an axis."""
        hosted = (step.graph for step in self.steps if isinstance(step, OnHost))
        users = (*hosted, *(() if self.sizes else self.kernels.values()))
        found = {*dims_in((self.tensors, dict(self.sizes)))}.union(*(user.dims for user in users))
        return tuple(sorted(found))

    def at(self, sizes: Sizes | None = None) -> Plan:
        """For calls of these run-time sizes, or of the usual ones. Its kernels stay as they are."""
        if not self.dims:
            return self
        sizes = sizes or usual_sizes(self.dims)
        steps = (
            replace(step, graph=step.graph.at(sizes)[0]) if isinstance(step, OnHost) else step
            for step in self.steps
        )
        told = resolved(self.sizes, sizes) or sizes  # a narrower range stands for the kernels' own
        return replace(self, tensors=resolved(self.tensors, sizes), steps=(*steps,), sizes=told)


def program_plan(program: Program, winner: Winner) -> Plan:
    """A single program's kernel, after the one that prepares its weights."""
    nodes, count = (*program.graph.inputs, *program.graph.outputs), len(program.arguments)
    names = (*program.arguments, *(f"result {n}" for n in range(len(nodes) - count)))
    ports = (Port(name, node.dtype.numpy_name) for name, node in zip(names, nodes, strict=True))
    bindings = tuple(Binding(port, tensor) for tensor, port in enumerate(ports))
    tensors, kernels, steps = [node.type for node in nodes], {"kernel": winner.kernel}, []
    reads = tuple(position for position in range(count) if position not in winner.weights)
    if preparation := winner.preparation:
        kernels["prepare"] = preparation.winner.kernel
        tensors += [node.type for node in preparation.winner.variant.outputs]
        steps.append(Launch(winner.weights, tuple(range(len(nodes), len(tensors))), "prepare"))
        reads += steps[0].writes
    steps.append(Launch(reads, tuple(range(count, len(nodes))), "kernel"))
    inputs, outputs = bindings[:count], bindings[count:]
    plan = Plan(program.name, tuple(tensors), inputs, outputs, {}, tuple(steps), kernels)
    return replace(plan, inplace=program.graph.inplace)


def preparer_name(kernel: str) -> str:
    return f"prepare_{kernel}"


def kernels_of(name: str, winner: Winner) -> dict[str, Kernel]:
    """A winner's kernels, by their names in a model's plan."""
    before = winner.preparation
    return {name: winner.kernel} | ({preparer_name(name): before.winner.kernel} if before else {})


def kernel_source(plan: Plan, name: str, winner: Winner, target: Target) -> str:
    """Its arguments are named after those of its first launch."""
    launch = next(step for step in plan.steps if isinstance(step, Launch) and step.kernel == name)
    weights = {*plan.weights, *(tensor for step in plan.setup for tensor in step.writes)}
    arguments = tuple(f"{'w' if t in weights else 'x'}{n}" for n, t in enumerate(launch.reads))
    functions = [(winner.kernel, Program(name, arguments, winner.variant, len(launch.writes) > 1))]
    if preparation := winner.preparation:
        names = tuple(f"w{n}" for n in range(len(preparation.weights)))
        preparer = Program(preparer_name(name), names, preparation.winner.variant, True)
        functions.append((preparation.winner.kernel, preparer))
    return backend_of(target).emit(functions)


def with_constants(plan: Plan, arrays: Mapping[int, Array]) -> Plan:
    """These inputs become weights, and launches that then read only weights join the setup."""
    fixed = {*plan.weights, *arrays, *(tensor for step in plan.setup for tensor in step.writes)}
    setup, steps = list(plan.setup), list[Step]()
    for step in plan.steps:
        if isinstance(step, Launch) and fixed.issuperset(step.reads):
            setup.append(step)
            fixed.update(step.writes)
        else:
            steps.append(step)
    inputs = tuple(binding for binding in plan.inputs if binding.tensor not in arrays)
    inplace = tuple((result, inputs.index(plan.inputs[old])) for result, old in plan.inplace)
    plan = replace(plan, inputs=inputs, weights={**plan.weights, **arrays}, inplace=inplace)
    return replace(plan, steps=tuple(steps), setup=tuple(setup))


def size_in_bytes(tensor: TensorType) -> int:
    return tensor.size * tensor.dtype.bytes


def workspace_bytes(kernel: Kernel) -> int:
    """What a kernel keeps in main memory while it runs, besides its arguments and results."""
    main = kernel.results[0].memory
    scratch = (s for s in kernel.body if isinstance(s, Buffer) and s.memory == main)
    return sum(buffer.bytes for buffer in scratch)
