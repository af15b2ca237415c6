"""Calls of the reader's library from running Python: functions are read from their source, the
arrays that they reach become inputs, and the interpreter gives the results."""

from __future__ import annotations

import ast
import functools
import inspect
import sys
from contextlib import suppress
from dataclasses import dataclass, replace
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np

from tilewright.program.builders.eager import stored_dtype
from tilewright.program.errors import InputError, Place
from tilewright.program.frontends.numpy import names
from tilewright.program.frontends.numpy.functions.differentiating import each_leaf
from tilewright.program.frontends.numpy.functions.library import LIBRARY
from tilewright.program.frontends.numpy.source import Source
from tilewright.program.frontends.numpy.statements import Evaluator
from tilewright.program.frontends.numpy.values import (
    Closure,
    Imported,
    Partial,
    Real,
    Record,
    Scope,
    Tensor,
    Unreadable,
    Value,
    unsupported,
)
from tilewright.program.interpreter.graph import interpret
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.graph import Graph, Node, input_node
from tilewright.program.limits import DEFAULT_LIMITS

_Definition = ast.FunctionDef | ast.Lambda
# The caller's own code needs no guarding against, and a busy machine must not make it fail.
_LIMITS = replace(DEFAULT_LIMITS, steps=100 * DEFAULT_LIMITS.steps)


@dataclass(frozen=True, eq=False)
class Deferred:
    """The function that the library's `name` makes of these arguments."""

    name: str
    given: tuple[Any, ...]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        reading = _LiveReading()
        function, given, named = reading.value((self, list(arguments), keywords))
        return reading.computed(reading.call(function, given, named))


class _LiveReading(Evaluator):
    def __init__(self) -> None:
        super().__init__(Source("", "<python>", _LIMITS), {})
        self._arrays: dict[Node, Array] = {}
        self._functions: dict[FunctionType, Closure] = {}
        self._sources: dict[ast.AST, Source] = {}

    def located(self, error: InputError, node: ast.expr | ast.stmt | ast.arg) -> InputError:
        return error if error.place else error.at(self._sources[node].place(node))

    def value(self, given: Any) -> Value:
        """What the reader has for an object."""
        return each_leaf(self, self._leaf, given)

    def computed(self, value: Value) -> Any:
        """The same structure with arrays for its tensors: float64 if any array that came in is."""
        leaves: list[Value] = []
        each_leaf(self, leaves.append, value)
        graph = Graph(tuple(self._arrays), tuple(x.node for x in leaves if isinstance(x, Tensor)))
        results = iter(interpret(graph, list(self._arrays.values())))
        floats = {array.dtype for node, array in self._arrays.items() if node.dtype.is_float}
        doubles = not floats or np.dtype(np.float64) in floats

        def array(leaf: Value) -> Any:
            if not isinstance(leaf, Tensor):
                return float(leaf) if isinstance(leaf, Real) else leaf
            dtype = leaf.node.dtype
            return next(results).astype(np.float64 if doubles and dtype.is_float else dtype.numpy)

        return each_leaf(self, array, value)

    def _leaf(self, given: Any) -> Value:
        match given:
            case float():
                return Real(float(given))
            case None | int() | str() | slice() | range():
                return given
            case np.integer() | np.bool_():
                return given.item()
            case np.ndarray() | np.generic():
                array = np.asarray(given)
                node = input_node(len(self._arrays), stored_dtype(array), array.shape)
                self._arrays[node] = array
                return Tensor(node)
            case np.dtype():
                return given.name
            case ModuleType():
                return Imported(given.__name__)
            case Deferred():
                return self.call(LIBRARY[given.name], self.value(list(given.given)), {})
            case functools.partial():
                return Partial(*self.value((given.func, given.args, given.keywords)))
        if callable(given) and (name := _library_name(given)):
            return LIBRARY[name]
        if isinstance(
            function := inspect.unwrap(given) if _is_cache(given) else given, FunctionType
        ):
            return self._functions.get(function) or self._closure(function)
        if type(given).__name__ == "SimpleNamespace":
            return Record(self.value(vars(given)))
        raise unsupported(f"a {type(given).__name__} in a function to differentiate")

    def _closure(self, function: FunctionType) -> Closure:
        source, definition = _definition(function.__code__)
        self._sources |= dict.fromkeys(ast.walk(definition), source)
        closure = self._functions[function] = Closure(definition, Scope(), {})
        parameters = inspect.signature(function, follow_wrapped=False).parameters.values()
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        closure.defaults.update(self.value(defaults))
        outer = dict(function.__globals__)
        for name, cell in zip(
            function.__code__.co_freevars, function.__closure__ or (), strict=True
        ):
            with suppress(ValueError):  # not assigned yet
                outer[name] = cell.cell_contents
        own = {*function.__code__.co_varnames, *function.__code__.co_cellvars}
        for name in sorted(names.mentioned(definition) & outer.keys() - own):
            try:
                closure.scope.values[name] = self.value(outer[name])
            except InputError as error:
                closure.scope.values[name] = Unreadable(error)
        return closure


def _is_cache(given: object) -> bool:
    return hasattr(given, "cache_info")


def _library_name(given: object) -> str | None:
    """The name under which the library has a function or dtype of a module that is loaded."""
    for name in LIBRARY:
        module, _, member = name.rpartition(".")
        if module in sys.modules and vars(sys.modules[module]).get(member) is given:
            return str(name)
    return None


def _definition(code: CodeType) -> tuple[Source, _Definition]:
    with suppress(OSError):
        source, tree = _parsed("".join(inspect.findsource(code)[0]), code.co_filename)
        found = [n for n in ast.walk(tree) if isinstance(n, _Definition) and _defines(n, code)]
        if found:
            return source, found[-1]
    cause = f"cannot find the source of `{code.co_name}`, to differentiate it"
    remedy = "Define it in a file or a notebook."
    raise InputError("no_source", cause, remedy, Place(code.co_filename))


@functools.lru_cache(maxsize=16)
def _parsed(text: str, file: str) -> tuple[Source, ast.Module]:
    source = Source(text, file, _LIMITS)
    return source, source.parse()


def _defines(node: _Definition, code: CodeType) -> bool:
    if isinstance(node, ast.FunctionDef):
        first = min([node.lineno, *(decorator.lineno for decorator in node.decorator_list)])
        return (node.name, first) == (code.co_name, code.co_firstlineno)
    if (code.co_name, code.co_firstlineno) != ("<lambda>", node.lineno):
        return False
    # Of several on one line, it is the innermost whose body holds all the instructions.
    body = node.body
    start, end = (body.lineno, body.col_offset), (body.end_lineno or 0, body.end_col_offset or 0)
    spans = [span for span in code.co_positions() if span[3]]
    return all(start <= (a or 0, c or 0) and (b or 0, d or 0) <= end for a, b, c, d in spans)
