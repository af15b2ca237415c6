"""Puts a model's regions and their kernels together as a plan."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from tilewright.hardware.kernel import Kernel
from tilewright.program.graph import Node
from tilewright.program.model import Model, Origin, Port
from tilewright.synthesis.plans.anatomy import Anatomy, is_alias
from tilewright.synthesis.plans.host import PreparedWeights
from tilewright.synthesis.plans.plan import Alias, Binding, Launch, OnHost, Plan, Step
from tilewright.synthesis.plans.regions import Region

_MOST_WORDS = 4  # of a kernel's name


def kernel_names(regions: Sequence[Region], model: Model) -> dict[str, str]:
    """By the key of a region's graph: an identifier that says what the kernel does."""
    names: dict[str, str] = {}
    for region in regions:
        if region.host_reason is None and region.graph.key not in names:
            kinds = (origin(node, model).op_type.lower() for node in region.members)
            words = dict.fromkeys(re.sub("[^a-z0-9]", "", kind)[:24] for kind in kinds)
            names[region.graph.key] = "_".join([f"k{len(names)}", *list(words)[:_MOST_WORDS]])
    return names


def origin(node: Node, model: Model) -> Origin:
    kind = getattr(node.operator, "function", type(node.operator).__name__)
    return model.origins.get(node) or Origin("", kind)


def assemble(
    model: Model, anatomy: Anatomy, regions: Sequence[Region], kernels: Mapping[str, Kernel]
) -> Plan:
    """`regions` are in order, and `kernels` are by the key of a region's graph."""
    names, graph, steps = kernel_names(regions, model), anatomy.graph, list[Step]()
    numbers: dict[Node, int] = {}

    def tensor(node: Node) -> int:
        if node not in numbers and node in anatomy.varying and is_alias(node):
            source = tensor(node.operands[0])
            steps.append(Alias((source,), (numbers.setdefault(node, len(numbers)),)))
        return numbers.setdefault(node, len(numbers))

    def bound(ports: Sequence[Port], nodes: Sequence[Node]) -> tuple[Binding, ...]:
        return tuple(map(Binding, ports, map(tensor, nodes[: len(ports)])))

    inputs = bound(model.inputs, graph.inputs)
    for region in regions:
        reads, writes = tuple(map(tensor, region.reads)), tuple(map(tensor, region.writes))
        if region.host_reason is None:
            steps.append(Launch(reads, writes, names[region.graph.key]))
        else:
            steps.append(OnHost(reads, writes, region.graph, str(origin(region.members[0], model))))
    outputs = bound(model.outputs, graph.outputs)
    prepared = {number: node for node, number in numbers.items() if node not in anatomy.varying}
    return Plan(
        model.program.name,
        tuple(node.type for node in numbers),
        inputs,
        outputs,
        PreparedWeights(model, prepared),
        tuple(steps),
        {name: kernels[key] for key, name in names.items()},
    )
