"""Reads a program of `torch.export`, by the rules of the torch backend."""

from __future__ import annotations

import logging
import operator
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from tilewright.program.builders.arithmetic import cast
from tilewright.program.builders.movement import Run, select, squeeze, stack
from tilewright.program.errors import InputError
from tilewright.program.frontends.assembly import assembled, ported
from tilewright.program.frontends.aten.guards import require_guards
from tilewright.program.frontends.aten.rules import RULES
from tilewright.program.frontends.aten.rules.registry import Declined
from tilewright.program.frontends.aten.symbols import bind, unbind
from tilewright.program.frontends.aten.tensors import Layout, objection
from tilewright.program.frontends.aten.translation import (
    Translator,
    is_number,
    op_name,
    place_of,
    traced_values,
    type_of,
)
from tilewright.program.frontends.source_text import read_bytes
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.graph import Node, input_node, walk
from tilewright.program.ir.model import Model, Origin
from tilewright.program.ir.ranges import Given, read_size
from tilewright.program.limits import Limits

Made = dict[torch.fx.Node, Any]


def loaded(file: str) -> torch.export.ExportedProgram:
    """This may unpickle, and so run code of the file's author."""
    read_bytes(file, Limits(source_bytes=0))  # it says why a file cannot be opened
    remedy = "Save it with torch.export.save, in a version of torch no newer than this one."
    if not zipfile.is_zipfile(file):
        raise InputError("not_exported", "this is no .pt2 archive, or it is cut short", remedy)
    if damage := _damage(file):
        raise InputError("not_exported", f"the archive is damaged: {damage}", "Copy it again.")
    with _logged_errors() as logged, open(file, "rb") as stream:
        try:
            return torch.export.load(stream)
        except Exception as error:  # an archive of something else raises anything
            first = str([*logged, error][0]).partition(". This is an internal")[0]
    raise InputError("not_exported", f"torch cannot load it: {first:.300}", remedy)


def _damage(file: str) -> str | None:
    """torch tests no checksum, so it would take damaged weights. It can be told to write none."""
    try:
        with zipfile.ZipFile(file) as archive:
            for member in (member for member in archive.infolist() if member.CRC):
                with archive.open(member) as stream:
                    while stream.read(1 << 20):
                        pass
    except Exception as error:  # each kind of compression has its own
        return f"{error!s:.300}"
    return None


@contextmanager
def _logged_errors() -> Iterator[list[BaseException]]:
    """torch logs the real cause with a traceback, and then raises an error that refers to that."""
    logger, errors = logging.getLogger("torch.export"), list[BaseException]()

    def passes(record: logging.LogRecord) -> bool:
        if error := record.exc_info and record.exc_info[1]:
            errors.append(error)
        return not error

    logger.addFilter(passes)
    try:
        yield errors
    finally:
        logger.removeFilter(passes)


def read_exported(
    program: torch.export.ExportedProgram, name: str, dims: Given, limits: Limits, spare_dims: bool
) -> Model:
    decomposed = _decomposed(program)
    symbols = _symbols(inputs := _inputs(decomposed))
    try:
        for key, size in dims.items():
            if key in symbols:
                bind(symbols[key], read_size(key, size))
            elif not spare_dims:
                remedy = f"Its sizes are: {', '.join(symbols) or 'all fixed'}."
                raise InputError("unknown_dim", f"the model has no size {key}", remedy)
        model = _translated(decomposed, name, limits)
        require_guards(program, inputs)
        return model
    finally:
        unbind(symbols.values())


def _decomposed(program: torch.export.ExportedProgram) -> torch.export.ExportedProgram:
    table = torch.export.default_decompositions()
    for taken in [op for op in table if str(op) in RULES]:
        del table[taken]
    # Loading gives a size such as `2 * n` a range of its own, on which torch itself then fails.
    for size in _symbols(_inputs(program)).values():
        ranges = size.node.shape_env.var_to_range
        for derived in [key for key in ranges if not key.is_Symbol]:
            del ranges[derived]
    with warnings.catch_warnings():  # torch copies a class of its own that it has deprecated
        warnings.filterwarnings("ignore", ".*LeafSpec", FutureWarning)
        return program.run_decompositions(table)


def _inputs(program: torch.export.ExportedProgram) -> list[Any]:
    nodes, specs = program.graph.find_nodes(op="placeholder"), program.graph_signature.input_specs
    pairs = zip(nodes, specs, strict=True)
    return [node.meta.get("val") for node, spec in pairs if spec.kind is InputKind.USER_INPUT]


def _symbols(inputs: list[Any]) -> dict[str, torch.SymInt]:
    """By name. One may be an integer argument, or occur only inside a size such as `2 * n`."""
    sizes = (n for x in inputs for n in getattr(x, "shape", [x]) if type(n) is torch.SymInt)
    return {
        symbol.name: size.node.shape_env.create_symintnode(symbol, hint=None)
        for size in sizes
        for symbol in size.node.expr.free_symbols
    }


def _translated(program: torch.export.ExportedProgram, name: str, limits: Limits) -> Model:
    translator, signature = Translator(traced_values(program.graph)), program.graph_signature
    for spec in (s for s in signature.output_specs if s.kind is not OutputKind.USER_OUTPUT):
        remedy = "Export it after `eval()`, and return new values instead of assigning them."
        raise InputError("unsupported_operator", f"the program changes `{spec.target}`", remedy)
    results = program.graph.output_node().args[0]
    needed, made = {*_behind(results, translator)}, Made()
    inputs, weights, origins = [], dict[Node, Array](), dict[Node, Origin]()
    stored = {**program.state_dict, **program.constants}
    placeholders = program.graph.find_nodes(op="placeholder")
    for node, spec in zip(placeholders, signature.input_specs, strict=True):
        is_input = spec.kind is InputKind.USER_INPUT
        if isinstance(node.meta.get("val"), torch.Tensor) and (is_input or node in needed):
            made[node] = input_node(len(made), *_type(node, translator))
            if is_input:
                inputs.append(ported(node.name, made[node]))
            else:
                copy = stored[spec.target].detach().clone(memory_format=torch.contiguous_format)
                weights[made[node]] = Layout.of(copy).array(copy)
    admitted = set[Node]()
    for node in (node for node in program.graph.nodes if node in needed and node not in made):
        try:
            made[node] = _translated_node(node, translator, made)
        except Declined as reason:
            raise _refusal(node, str(reason)) from None
        for result in (leaf for leaf in tree_leaves(made[node]) if isinstance(leaf, Node)):
            for new in walk([limits.admit(result, admitted)], stop=origins):
                origins.setdefault(new, Origin(node.name, op_name(node)))
    if not results or any(result not in made for result in results):
        raise InputError("unsupported_dtype", "a result is no tensor", "Return only tensors.")
    outputs = [ported(r.name, cast(made[r], _type(r, translator).dtype)) for r in results]
    return assembled(name, inputs, outputs, weights, origins)


def _translated_node(node: torch.fx.Node, translator: Translator, made: Made) -> Any:
    if node.op == "get_attr":
        return operator.attrgetter(node.target)(node.graph.owning_module)
    if node.target is not torch.ops.higher_order.scan:
        return translator.translated(node, made)
    body, state, sequences, others = map_arg(node.args[:4], made.__getitem__)
    inner, rows = Translator(traced_values(body.graph)), []
    if type(count := sequences[0].shape[0]) is not int:
        raise Declined("its length is left to run time, and loops are unrolled")
    for step in range(count):
        own = (squeeze(select(sequence, 0, Run(step, 1)), [0]) for sequence in sequences)
        given = zip(body.graph.find_nodes(op="placeholder"), (*state, *own, *others), strict=True)
        known, results = dict(given), body.graph.output_node().args[0]
        needed = {*_behind(results, inner)}
        for part in (n for n in body.graph.nodes if n in needed and n not in known):
            known[part] = _translated_node(part, inner, known)
        state = [known[result] for result in results[: len(state)]]
        rows.append([known[result] for result in results[len(state) :]])
    return [*state, *(stack(column, 0) for column in zip(*rows, strict=True))]


def _behind(results: Any, translator: Translator) -> Iterator[torch.fx.Node]:
    """The tensors that the results need, which leaves out assertions."""
    stack = [node for node in results if isinstance(node, torch.fx.Node)]
    seen = {*stack}
    while stack:
        if not is_number(translator.values.get(node := stack.pop())):
            yield node
            stack += (new := [other for other in node.all_input_nodes if other not in seen])
            seen.update(new)


def _type(node: torch.fx.Node, translator: Translator) -> Any:
    value = translator.values.get(node)
    if reason := "its shape is not supported" if value is None else objection(value):
        remedy = "Export it on the CPU, with tensors of float32, 16-bit floats, integers or bool."
        raise InputError("unsupported_dtype", f"`{node.name}`: {reason}", remedy)
    return type_of(value)


def _refusal(node: torch.fx.Node, reason: str) -> InputError:
    where = f" at {place}" if (place := place_of(node)) else ""
    remedy = "Write it with other operators, or use torch.compile, which leaves it to torch."
    return InputError(
        "unsupported_operator", f"{op_name(node)} `{node.name}`{where}: {reason}", remedy
    )
