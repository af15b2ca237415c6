"""Makes results take the memory of the arguments that they update."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tilewright.program.errors import InputError
from tilewright.program.ir.graph import Graph, Node, Program, walk
from tilewright.program.ir.model import Model
from tilewright.program.ir.operators import Cast, Concatenate, Overwrite, Reshape, Scatter


def in_place(program: Program, names: Sequence[str]) -> Program:
    graph, updates, taking = program.graph, dict(program.updates), {}
    for name in names:
        position = program.arguments.index(name)
        if position in (taken for _, taken in graph.inplace):
            continue
        if name not in updates:
            cause = f"{name!r} cannot be inplace: {program.name} does not assign to and return it"
            remedy = f"Write to it, as in `{name}[position] = value`, and return `{name}`."
            raise InputError("bad_argument", cause, remedy)
        taking[updates[name]] = position
    return replace(program, graph=overwriting(graph, taking)[0]) if taking else program


def overwriting(graph: Graph, taking: Mapping[int, int]) -> tuple[Graph, dict[Node, Node]]:
    """These results take the memory of these inputs. Also gives each node's counterpart.

    After a partial write, whatever needs the new tensor reads it from there, unless the old one
    is needed too."""
    results, early = list(graph.outputs), dict[Node, Node]()
    for at, position in taking.items():
        old, new = graph.inputs[position], results[at]
        if isinstance(new.operator, Cast) and new.operands[0].type == old.type:
            results[at] = new = new.operands[0]  # it was widened only to be returned
        if isinstance(new.operator, Scatter | Concatenate) and old not in walk(results, stop={new}):
            early.setdefault(new, old)

    def made(node: Node, operands: tuple[Node, ...]) -> Node:
        new = Node(node.operator, operands)
        return Node(Overwrite(), (early[node], new)) if node in early else new

    moved, outputs = Graph(graph.inputs, tuple(results)).rebuilt(made)[1], []
    for at, result in enumerate(results):
        own, new = graph.inputs[taking[at]] if at in taking else None, moved[result]
        if early.get(result) is not own:
            new = _copy(new) if result in early or not new.operands else new
            new = Node(Overwrite(), (own, new)) if own else new
        outputs.append(new)
    return Graph(graph.inputs, tuple(outputs)), moved


def _copy(node: Node) -> Node:
    return Node(Reshape(node.shape), (node,))


def with_safe_overwrites(model: Model) -> Model:
    """Only those that come after every other use of their input, so that a kernel of a plan may
    do them. The plan copies the other results into place at its end."""
    graph = model.program.graph
    written = (graph.outputs[result] for result, _ in graph.inplace)
    early = {node for node in written if node.operands[0] in walk(graph.outputs, stop={node})}
    if not early:
        return model
    plain, new = graph.rebuilt(lambda n, given: given[1] if n in early else Node(n.operator, given))
    origins = {new[node]: origin for node, origin in model.origins.items() if node in new}
    return replace(model, program=replace(model.program, graph=plain), origins=origins)
