"""What `--grad NAME` makes of a program or a model: its own results, then their gradients."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from tilewright.program.errors import InputError
from tilewright.program.gradients.backward import gradients
from tilewright.program.ir.graph import Graph, Node, Program
from tilewright.program.limits import DEFAULT_LIMITS, Limits
from tilewright.program.spelling import listing, suggestion

if TYPE_CHECKING:
    from tilewright.program.ir.model import Model


def with_gradients(
    program: Program, names: Sequence[str], limits: Limits = DEFAULT_LIMITS
) -> Program:
    """The first result, or the sum of its elements, is differentiated by each named argument."""
    inputs = dict(zip(program.arguments, program.graph.inputs, strict=True))
    return _extended(program, inputs, names, limits) if names else program


def model_with_gradients(model: Model, names: Sequence[str], limits: Limits) -> Model:
    """The same by a model's inputs. Its weights were folded while it was read, and have none."""
    from tilewright.program.ir.model import (  # slow to load, and programs need none of it
        Origin,
        Port,
    )

    if not names:
        return model
    ports = {port.name: port for port in model.inputs}
    inputs = dict(zip(ports, model.program.graph.inputs, strict=False))
    program = _extended(model.program, inputs, names, limits)
    outputs = list(model.outputs)
    for name in names:
        label = f"{name}_grad"
        while any(port.name == label for port in outputs):
            label += "_"
        outputs.append(Port(label, ports[name].dtype))
    backward = program.graph.nodes[len(model.program.graph.nodes) :]
    added = dict.fromkeys(backward, Origin("backward", "gradient"))
    return replace(model, program=program, outputs=(*outputs,), origins={**model.origins, **added})


def _extended(
    program: Program, inputs: Mapping[str, Node], names: Sequence[str], limits: Limits
) -> Program:
    graph = program.graph
    wrt = [_argument(program.name, inputs, name) for name in names]
    if len(set(wrt)) < len(wrt):
        raise InputError("bad_argument", "a gradient is asked for twice", "Name each once.")
    if not graph.outputs[0].dtype.is_float:
        cause = f"the first result of `{program.name}` is {graph.outputs[0].type}, with no gradient"
        raise InputError("not_differentiable", cause, "Return the float to differentiate first.")
    admitted = set(graph.nodes)
    slopes = [limits.admit(slope, admitted) for slope in gradients(graph.outputs[0], wrt)]
    extended = Graph(graph.inputs, (*graph.outputs, *slopes))
    return replace(program, graph=extended, returns_tuple=True)


def _argument(function: str, inputs: Mapping[str, Node], name: object) -> Node:
    floats = [known for known, node in inputs.items() if node.dtype.is_float]
    remedy = f"Its float arguments are: {listing(floats) or 'none'}."
    if not isinstance(name, str) or name not in inputs:
        cause = f"`{function}` has no argument `{str(name)[:100]}` to differentiate by"
        raise InputError("unknown_input", cause, suggestion(str(name)[:100], floats) + remedy)
    if name not in floats:
        cause = f"`{name}` is {inputs[name].type}, and only floats have gradients"
        raise InputError("not_differentiable", cause, remedy)
    return inputs[name]
