"""Programs to and from the versioned JSON graph."""

from __future__ import annotations

import dataclasses
import json
import keyword
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic import ValidationError

from tilewright.program.builders.outputs import finished_graph
from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.json_format import Cast, Document, JsonNode, exact_number
from tilewright.program.frontends.source_text import decode, place_in
from tilewright.program.ir import operators as ops
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.graph import Graph, Node, Program, input_node
from tilewright.program.ir.ranges import Given, range_text, read_sizes, require_given
from tilewright.program.limits import DEFAULT_LIMITS, Limits
from tilewright.program.spelling import listing, parse_dtype, suggestion

VERSION = 1
Json = dict[str, Any]
_SEE_SCHEMA = "See docs/graph.schema.json for the format."


def graph_schema() -> Json:
    dialect = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return dialect | Document.model_json_schema()


def dump_program(program: Program) -> Json:
    """A document from which `load_program` gives back exactly this program."""
    graph = program.graph
    names = dict(zip(graph.inputs, program.arguments, strict=True))
    nodes = []
    for number, node in enumerate(graph.nodes[len(graph.inputs) :]):
        names[node] = f"%{number}"
        operands = {"operands": [names[o] for o in node.operands]} if node.operands else {}
        nodes.append({"name": names[node], **_fields(node.operator), **operands})
    return {
        "version": VERSION,
        "name": program.name,
        **({"dims": {dim.name: range_text(dim) for dim in graph.dims}} if graph.dims else {}),
        "inputs": [
            {"name": names[node], "dtype": node.dtype.value, "shape": _plain(node.shape)}
            for node in graph.inputs
        ],
        "nodes": nodes,
        "outputs": [names[node] for node in graph.outputs],
        **({"updates": dict(program.updates)} if program.updates else {}),
        "returns_tuple": program.returns_tuple,
        "verbatim": True,
    }


def _fields(operator: Any) -> Json:
    match operator:
        case ops.Map(function):
            return {"op": function}
        case ops.LinearScan(axis=axis):
            return {"op": "linear_scan", "axis": axis}
        case ops.Gather(axis, 0, 1):
            return {"op": "gather", "axis": axis}
        case ops.Reduce(function, axes):
            return {"op": "sum" if function == "add" else function[:3], "axes": list(axes)}
    fields = {f.name: _plain(getattr(operator, f.name)) for f in dataclasses.fields(operator)}
    return {"op": type(operator).__name__.lower(), **fields}


def _plain(value: object) -> object:
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    return value if isinstance(value, int) else str(value)


def load_program(
    data: Json | str | bytes,
    *,
    file: str = "<graph>",
    limits: Limits = DEFAULT_LIMITS,
    dims: Given | None = None,
    whole: bool = True,
) -> Program:
    """The program that a JSON graph describes. Raises `InputError` if it describes none. Unless
    it is `whole`, its outputs are only some nodes of another."""
    try:
        parsed = _parse(data, file, limits) if isinstance(data, str | bytes) else data
        program = _program(_validated(parsed, limits, dims or {}), limits)
        if whole:
            _require_overwrites_fit(program.graph)
        return program
    except InputError as error:
        raise error.at(Place(file)) from None


def _parse(data: str | bytes, file: str, limits: Limits) -> object:
    text = decode(data, file, limits)
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        place = place_in(file, error.lineno, text.split("\n")[error.lineno - 1], error.colno)
        remedy = "Correct it: a graph file must be valid JSON."
        raise InputError("syntax_error", error.msg, remedy, place) from None
    except RecursionError:
        raise limits.exceeded("nesting") from None
    except ValueError:
        raise limits.exceeded("integer_bits", "a number") from None


def _validated(data: object, limits: Limits, dims: Given) -> Document:
    if not isinstance(data, dict):
        raise InputError("bad_graph", "a graph must be a JSON object", _SEE_SCHEMA)
    if type(version := data.get("version")) is not int or version != VERSION:
        cause = (
            f"version {version} is unknown"
            if type(version) is int
            else "`version` is missing, or is no integer"
        )
        raise InputError("unknown_version", cause, f'Write the graph in `"version": {VERSION}`.')
    if isinstance(data.get("nodes"), list):
        limits.require("nodes", len(data["nodes"]))
    try:
        return Document.model_validate(data, context=_sizes(data.get("dims"), dims))
    except ValidationError as error:
        _require_shallow(data, limits)
        raise _explained(error, data) from None


def _sizes(own: object, given: Given) -> dict[str, int]:
    """What is wrong with the form of the graph's own is left to its schema."""
    items = own.items() if isinstance(own, dict) else ()
    named = {n: size for n, size in items if isinstance(n, str) and isinstance(size, int | str)}
    for name in given.keys() - named.keys():
        remedy = f"{suggestion(name, named)}Its `dims` are: {listing(named) or 'none'}."
        raise InputError("unknown_dim", f"the graph has no size `{name[:80]}`", remedy)
    return read_sizes(named | dict(given))


def _require_shallow(data: object, limits: Limits) -> None:
    level: list[Any] = [data]
    for _ in range(limits.nesting):
        inner = (v for item in level for v in (item.values() if isinstance(item, dict) else item))
        level = list({id(v): v for v in inner if isinstance(v, dict | list)}.values())
        if not level:
            return
    raise limits.exceeded("nesting")


def _explained(error: ValidationError, data: Json) -> InputError:
    problems = error.errors(include_url=False)
    telling = ("extra_forbidden", "value_error")
    first = next((p for p in problems if p["type"] in telling), problems[0])
    path, message, hint = "", first["msg"], ""
    inside: object = data
    for part in first["loc"]:  # the rest of a location names the members of unions
        if isinstance(part, int) and isinstance(inside, list):
            path, inside = f"{path}[{part}]", inside[part]
        elif isinstance(inside, dict) and (part in inside or part == first["loc"][-1]):
            path, inside = f"{path}.{str(part)[:40]}", inside.get(str(part))
    if first["type"] == "union_tag_invalid":
        tag, known = first["ctx"]["tag"], first["ctx"]["expected_tags"].replace("'", "").split(", ")
        message, hint = f"there is no op `{tag[:40]}`", suggestion(tag, known)
    elif first["type"] == "union_tag_not_found":
        message = "the node has no `op`"
    elif first["type"] == "string_pattern_mismatch":
        message = 'expected an exact number, such as "1/3", "1e-6" or "-inf"'
    return InputError("bad_graph", f"{path.lstrip('.')}: {message}", hint + _SEE_SCHEMA)


@contextmanager
def _within(path: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(error.code, f"{path}: {error.cause}", error.remedy) from None


def _require_identifier(name: str) -> None:
    """Names reach generated code."""
    normal = unicodedata.normalize("NFKC", name) == name and name != "__debug__"
    if not (normal and name.isidentifier()) or keyword.iskeyword(name):
        remedy = "Use letters, digits and `_`, starting with a letter, and no Python keyword."
        raise InputError("bad_name", f"{name!r} cannot be a name", remedy)


class _Values(dict[str, Node]):
    def __init__(self, limits: Limits) -> None:
        super().__init__()
        self.limits, self.admitted = limits, set[Node]()

    def __missing__(self, name: str) -> Node:
        remedy = f"{suggestion(name, self)}Define each value before it is used."
        raise InputError("unknown_name", f"{name!r} is not defined", remedy)

    def define(self, name: str, node: Node) -> Node:
        if name in self:
            raise InputError("bad_name", f"{name!r} is defined twice", "Give each its own name.")
        self[name] = self.limits.admit(node, self.admitted)
        return node

    def operand(self, written: str | float) -> Node:
        if isinstance(written, int):
            self.limits.require("integer_bits", written.bit_length(), "the number")
        return self[written] if isinstance(written, str) else exact_number(written)


def _program(document: Document, limits: Limits) -> Program:
    values, inputs, casts = _Values(limits), list[Node](), set[Node]()
    with _within("name"):
        _require_identifier(document.name)
    for position, argument in enumerate(document.inputs):
        with _within(f"inputs[{position}]"):
            _require_identifier(argument.name)
            # A plan's step on the host may read the float64 of an earlier one.
            dtype = DType.F64 if argument.dtype == DType.F64 else parse_dtype(argument.dtype)
            node = input_node(position, dtype, tuple(argument.shape))
            inputs.append(values.define(argument.name, node))
    for position, entry in enumerate(document.nodes):
        with _within(f"nodes[{position}] ({entry.name!r})"):
            node = values.define(entry.name, _built(entry, values, document.verbatim))
            casts.update([node] * isinstance(entry, Cast))
    with _within("outputs"):
        results = [values[name] for name in document.outputs]
    graph = finished_graph(inputs, results, set(results) if document.verbatim else casts)
    if not document.verbatim:  # a part of a plan is told its sizes
        require_given(graph.dims, [node.shape for node in inputs])
    arguments = tuple(argument.name for argument in document.inputs)
    for name, position in document.updates.items():
        if name not in arguments or position not in range(len(results)):
            cause = f"updates: there is no input {name!r}, or no output {position}"
            raise InputError("bad_graph", cause, "Count the outputs from 0.")
    as_tuple, updates = document.returns_tuple or len(results) > 1, (*document.updates.items(),)
    return Program(document.name, arguments, graph, as_tuple, updates)


def _require_overwrites_fit(graph: Graph) -> None:
    nodes = [node for node in graph.nodes if isinstance(node.operator, ops.Overwrite)]
    taken = {node.operands[0] for node in nodes if graph.outputs.count(node) == 1}
    if len(taken.intersection(graph.inputs)) < len(nodes):
        cause = "an `overwrite` must be one output, and take an input that no other takes"
        raise InputError("bad_graph", cause, "Leave it out, and give `updates` and `inplace`.")


def _built(entry: JsonNode, values: _Values, verbatim: bool) -> Node:
    operands = tuple(map(values.operand, entry.operands))
    if isinstance(entry, Cast):
        _require_storable(entry.operator().dtype, operands[0])
    if isinstance(value := getattr(entry, "value", None), int):
        values.operand(value)
    operator = entry.operator() if verbatim else None
    return Node(operator, operands) if operator else entry.build(*operands)


def _require_storable(dtype: DType, operand: Node) -> None:
    if not (dtype.is_stored or dtype.holds(operand.dtype)):
        cause = f"cannot cast {operand.type} to `{dtype}`, which is not a stored dtype"
        raise InputError("unknown_dtype", cause, "Cast to a dtype such as `f32` or `i32`.")
