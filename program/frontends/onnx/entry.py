"""Reads an ONNX model, from a file or from bytes."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import onnx

from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.assembly import assembled
from tilewright.program.frontends.numpy.entry import NOTHING
from tilewright.program.frontends.onnx import loading
from tilewright.program.frontends.onnx.external import LARGEST_MODEL, Resolver, folder_resolver
from tilewright.program.frontends.onnx.loading import Arrays, malformed
from tilewright.program.frontends.onnx.schemas import NEWEST_OPSET
from tilewright.program.frontends.onnx.signature import input_values
from tilewright.program.frontends.onnx.translation import Lost, Scope, Translation, opsets_of
from tilewright.program.frontends.onnx.values import Declined, Dense, Tensor, Value
from tilewright.program.frontends.onnx.weights import Weights
from tilewright.program.frontends.source_text import read_bytes
from tilewright.program.ir.graph import Node
from tilewright.program.ir.model import Model, Origin, Port, model_name
from tilewright.program.ir.ranges import Given
from tilewright.program.limits import DEFAULT_LIMITS, Limits
from tilewright.program.spelling import listing


def read_model(
    path: str | os.PathLike[str],
    dims: Given = NOTHING,
    inputs: Mapping[str, str] = NOTHING,
    limits: Limits = DEFAULT_LIMITS,
    *,
    spare_dims: bool = False,
) -> Model:
    """`dims` binds symbolic axes, and `inputs` gives whole types such as `f32[1, 3, 8, 8]`.

    With `spare_dims`, a name in `dims` that the model does not have is no error."""
    file = os.fspath(path)
    content = read_bytes(file, replace(limits, source_bytes=LARGEST_MODEL))
    resolve = folder_resolver(Path(file))
    return read_model_bytes(
        content, resolve, dims, inputs, limits, file=file, spare_dims=spare_dims
    )


def read_model_bytes(
    content: bytes,
    resolve: Resolver = lambda name: None,
    dims: Given = NOTHING,
    inputs: Mapping[str, str] = NOTHING,
    limits: Limits = DEFAULT_LIMITS,
    *,
    file: str = "model.onnx",
    spare_dims: bool = False,
) -> Model:
    """`resolve` gives the external data of a relative name, or None. No file is opened."""
    try:
        model = loading.parse(content)
        stored = {tensor.name for tensor in model.graph.initializer}
        stored |= {sparse.values.name for sparse in model.graph.sparse_initializer}
        declared = [argument for argument in model.graph.input if argument.name not in stored]
        values = input_values(declared, dims, inputs, limits, spare_dims)
        arguments = {str(d.name): value for d, value in zip(declared, values, strict=True)}
        if len(arguments) < len(declared):
            raise malformed("two inputs have one name")
        return _translated(model, model_name(file), arguments, Arrays(resolve), limits)
    except InputError as error:
        raise error.at(Place(file)) from error.__cause__


def _translated(
    model: onnx.ModelProto, name: str, given: Mapping[str, Dense], load: Arrays, limits: Limits
) -> Model:
    opsets = opsets_of(model.opset_import)
    if opsets.get("", 0) > NEWEST_OPSET:
        cause = f"the model has opset {opsets['']}, and the newest known is {NEWEST_OPSET}"
        raise InputError("unsupported_opset", cause, "Upgrade `onnx`, or export an older opset.")
    if not model.graph.output:
        raise malformed("the model has no outputs")
    arguments = {key: value for key, value in given.items() if isinstance(value, Tensor)}
    weights = Weights(len(arguments))
    translation = Translation(model, load, weights, limits)
    try:
        results = translation.graph(Scope(opsets), model.graph, given)
    except Lost:
        results = []
    if translation.refusals:
        raise _unevaluable(translation.refusals)
    if len(results) < len(model.graph.output):
        raise malformed("an output has no name")
    outputs = [
        _output(str(o.name), v, weights) for o, v in zip(model.graph.output, results, strict=True)
    ]
    inputs = [(Port(key, tensor.dtype.name), tensor.node) for key, tensor in arguments.items()]
    return assembled(name, inputs, outputs, weights.arrays, translation.origins)


def _unevaluable(refusals: Sequence[tuple[Origin, str]]) -> InputError:
    kinds: dict[tuple[str, str], dict[str, None]] = {}
    for origin, reason in refusals:
        kinds.setdefault((origin.op_type, reason), {})[f"`{origin.name}`"] = None
    lines = [f"  {kind} ({listing(names, 3)}): {reason}" for (kind, reason), names in kinds.items()]
    count = sum(map(len, kinds.values()))
    cause = "\n".join([f"{count} node{'s' * (count > 1)} cannot be evaluated:", *lines])
    remedy = "Export the model without them, or with fixed sizes and standard operators."
    return InputError("unsupported_operator", cause, remedy)


def _output(name: str, value: Value, weights: Weights) -> tuple[Port, Node]:
    if not isinstance(value, tuple) and 0 in value.shape:
        cause = f"output `{name}` has no elements: its shape is {list(value.shape)}"
        raise InputError("bad_size", cause, "Check the sizes given for the model's inputs.")
    try:
        if isinstance(value, tuple):
            raise Declined("type sequence is not supported")
        return Port(name, value.dtype.name), weights.stored(value)
    except Declined as reason:
        remedy = "Export the model with tensors of float32, 16-bit floats, integers or bool."
        raise InputError("unsupported_dtype", f"output `{name}`: {reason}", remedy) from None
