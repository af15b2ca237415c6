"""The plan of a single program: its kernel, after the one that prepares its weights."""

from __future__ import annotations

from tilewright.program.ir.graph import Program
from tilewright.program.ir.model import Port
from tilewright.synthesis.plans.plan import Binding, Launch, Plan
from tilewright.synthesis.results.winner import Winner


def program_plan(program: Program, winner: Winner) -> Plan:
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
    return Plan(program.name, tuple(tensors), inputs, outputs, {}, tuple(steps), kernels)
