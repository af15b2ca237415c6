"""From source text to a program: choose the function, type its arguments, and call it."""

from __future__ import annotations

import ast
from collections.abc import Mapping
from contextlib import suppress
from numbers import Integral
from types import MappingProxyType
from typing import Any

from tilewright.program.builders.outputs import finished_graph
from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.numpy import names
from tilewright.program.frontends.numpy.convert import as_node
from tilewright.program.frontends.numpy.module import Module, choose_function, top_level
from tilewright.program.frontends.numpy.signature import names_in, tensor_type, written_type
from tilewright.program.frontends.numpy.source import Source
from tilewright.program.frontends.numpy.statements import Evaluator
from tilewright.program.frontends.numpy.values import Real, Tensor, Value, describe
from tilewright.program.frontends.source_text import decode
from tilewright.program.ir.graph import Node, Program, input_node
from tilewright.program.ir.ranges import Given, read_sizes, require_given
from tilewright.program.ir.sizes import Size
from tilewright.program.ir.work import metered
from tilewright.program.limits import DEFAULT_LIMITS, Limits
from tilewright.program.spelling import listing, suggestion

NOTHING: Mapping[str, Any] = MappingProxyType({})


def read_source(
    source: str | bytes,
    *,
    file: str = "<source>",
    function: str | None = None,
    dims: Given = NOTHING,
    inputs: Mapping[str, str] = NOTHING,
    limits: Limits = DEFAULT_LIMITS,
) -> Program:
    """The program that a NumPy file defines. Raises `InputError`, and nothing else.

    `dims` overrides the module's integer constants, with numbers or ranges. `inputs` gives
    arguments their types, such as `"bf16[512, K]"`, in place of their annotations."""
    try:
        text = Source(decode(source, file, limits, python=True), file, limits)
        statements = top_level(text.parse())
        definition = choose_function(statements, function, file)
        evaluator = Evaluator(text, _checked_sizes(dims, limits))
        with metered(evaluator.budget.work):
            return trace(Module(evaluator, statements), definition, inputs)
    except InputError as error:
        raise error.at(Place(file)) from None
    except RecursionError:
        raise limits.exceeded("nesting").at(Place(file)) from None
    except Exception as error:  # the text comes from anyone, and its caller is owed an answer
        cause = f"the program could not be read: {type(error).__name__}: {str(error)[:200]}"
        remedy = "Check that it runs under plain Python; if it does, please report this."
        raise InputError("unreadable", cause, remedy, Place(file)) from error


def function_to_name(source: str, file: str, function: str | None, limits: Limits) -> str | None:
    """The `function` that reads the same one from this text when it has no file's name."""
    statements = top_level(Source(source, file, limits).parse())
    chosen = choose_function(statements, function, file)
    with suppress(InputError):
        if choose_function(statements, None, "") is chosen:
            return None
    return chosen.name


def _checked_sizes(dims: Mapping[str, object], limits: Limits) -> dict[str, int]:
    sizes = read_sizes({name: size for name, size in dims.items() if isinstance(size, str)})
    for name, size in dims.items():
        if name in sizes:
            continue
        if isinstance(size, bool) or not isinstance(size, Integral):
            raise InputError("bad_dim", f"the size `{name}` is no integer", "Give a whole number.")
        sizes[name] = int(size)
        limits.require("integer_bits", sizes[name].bit_length(), f"the size `{name}`")
        if sizes[name] < 1:
            raise InputError("bad_size", f"`{name}` is {size}", "Make every size 1 or more.")
    return sizes


def trace(module: Module, definition: ast.FunctionDef, given: Mapping[str, str]) -> Program:
    evaluator = module.evaluator
    try:
        inputs = _inputs(evaluator, definition, _load(module, definition, given))
        tensors = {name: Tensor(node) for name, node in inputs.items()}
        result = _call(evaluator, definition, dict(tensors))
        results = [evaluator.budget.admit(node) for node in _results(evaluator, result)]
    except InputError as error:
        raise evaluator.located(error, definition) from None
    graph = finished_graph(list(inputs.values()), results, evaluator.asked_casts)
    require_given(graph.dims, [node.shape for node in graph.inputs])
    items = [*result] if (several := isinstance(result, tuple | list)) else [result]
    written = {name: t for name, t in tensors.items() if t.memory.writes}
    updates = {n: at for at, item in enumerate(items) for n, t in written.items() if item is t}
    return Program(definition.name, tuple(inputs), graph, several, (*updates.items(),))


def _parameters(definition: ast.FunctionDef) -> list[ast.arg]:
    return [*definition.args.posonlyargs, *definition.args.args, *definition.args.kwonlyargs]


def _load(module: Module, definition: ast.FunctionDef, given: Mapping[str, str]) -> dict[str, str]:
    """Run as much of the module as is needed, and give the type of each argument that has one."""
    written = {p.arg: written_type(p.annotation) for p in _parameters(definition)}
    for name in given.keys() - written.keys():
        remedy = f"{suggestion(name, written)}It takes: {listing(written) or 'nothing'}."
        raise InputError("unknown_input", f"`{definition.name}` has no argument `{name}`", remedy)
    written.update(given)
    sizes = set().union(*(names_in(text) for text in written.values() if isinstance(text, str)))
    aliases = [node for node in written.values() if isinstance(node, ast.expr)]
    evaluator = module.evaluator
    for name, size in evaluator.dims.items():
        if name not in module.binders and name not in sizes:
            raise _unknown_dim(module, name, sizes)
        evaluator.module.values[name] = size
    wanted = {definition.name, *sizes, *evaluator.dims}.union(*map(names.mentioned, aliases))
    if any(not isinstance(a, ast.Name) or a.id in module.binders for a in aliases):
        wanted |= _constants(module)  # the text of an alias may mention any of them
    module.load(wanted)
    texts = {name: _text(evaluator, type_) for name, type_ in written.items()}
    return {name: text for name, text in texts.items() if text is not None}


def _constants(module: Module) -> set[str]:
    """The variables that are assigned without calling anything."""
    assignments = [s for s in module.statements if isinstance(s, ast.Assign | ast.AnnAssign)]
    return names.bound(
        s for s in assignments if not any(isinstance(n, ast.Call) for n in ast.walk(s))
    )


def _unknown_dim(module: Module, name: str, sizes: set[str]) -> InputError:
    known = sorted(sizes or _constants(module))
    remedy = f"Its sizes are: {listing(known)}." if known else "Its sizes are all written out."
    hint = suggestion(name, sorted(sizes | _constants(module)))
    place = Place(module.evaluator.source.file)
    return InputError("unknown_dim", f"the program has no size `{name}`", hint + remedy, place)


def _text(evaluator: Evaluator, written: str | ast.expr | None) -> str | None:
    if isinstance(written, ast.Name):
        value = evaluator.module.values.get(written.id)
    else:
        value = (
            evaluator.evaluate(written, evaluator.module)
            if isinstance(written, ast.expr)
            else written
        )
    return value if isinstance(value, str) else None


def _inputs(
    evaluator: Evaluator, definition: ast.FunctionDef, types: dict[str, str]
) -> dict[str, Node]:
    spec = definition.args
    positional = [*spec.posonlyargs, *spec.args]
    required = positional[: len(positional) - len(spec.defaults)]
    required += [
        p for p, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True) if not default
    ]
    for parameter in required:
        if (name := parameter.arg) not in types:
            remedy = f'Annotate it, as in `{name}: "f32[8, 8]"`, or give `--input {name}=f32[8,8]`.'
            error = InputError("missing_type", f"the argument `{name}` has no tensor type", remedy)
            raise evaluator.located(error, parameter)
    inputs: dict[str, Node] = {}
    for parameter in _parameters(definition):
        if parameter.arg in inputs:
            raise InputError("syntax_error", f"`{parameter.arg}` is named twice", "Rename one.")
        if parameter.arg in types:
            place = evaluator.source.place(parameter)
            found = tensor_type(evaluator, types[parameter.arg], place)
            inputs[parameter.arg] = evaluator.budget.admit(input_node(len(inputs), *found))
    return inputs


def _call(evaluator: Evaluator, definition: ast.FunctionDef, keywords: dict[str, Value]) -> Value:
    arguments = []
    for parameter in [*definition.args.posonlyargs, *definition.args.args]:
        if parameter.arg not in keywords:
            break
        arguments.append(keywords.pop(parameter.arg))
    function = evaluator.look_up(definition.name, evaluator.module)
    return evaluator.call(function, arguments, keywords)


def _results(evaluator: Evaluator, result: Value) -> list[Node]:
    items = list(evaluator.iterate(result)) if isinstance(result, tuple | list) else [result]
    for item in items or [None]:
        if not isinstance(item, Tensor | Real | int | Size):
            remedy = "Return a tensor, or a flat tuple of tensors."
            raise InputError("bad_result", f"the function returns {describe(item)}", remedy)
    return [as_node(item) for item in items]
