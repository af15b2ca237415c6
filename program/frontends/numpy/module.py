"""A file's top level: which function is the program, and the statements that it depends on."""

from __future__ import annotations

import ast
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy import names
from tilewright.program.frontends.numpy.statements import Evaluator
from tilewright.program.frontends.numpy.values import Record, Tensor, Unreadable
from tilewright.program.spelling import listing, suggestion

_MUTABLE = (Tensor, list, dict, tuple, Record)
_LOOKS_TYPED = re.compile(r"\s*\w+\s*\[")


def top_level(tree: ast.Module) -> list[ast.stmt]:
    """The statements that run when the file is imported."""
    statements = []
    for statement in tree.body:
        match statement:
            case ast.If(ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")])):
                statements += statement.orelse
            case _:
                statements.append(statement)
    return statements


def choose_function(statements: list[ast.stmt], name: str | None, file: str) -> ast.FunctionDef:
    functions = {s.name: s for s in statements if isinstance(s, ast.FunctionDef)}
    if not functions:
        remedy = 'Define one, such as `def double(x: "f32[4, 8]"): return 2 * x`.'
        raise InputError("no_function", "the file defines no function", remedy)
    if name is not None:
        if name not in functions:
            remedy = f"{suggestion(name, functions)}The file has: {listing(functions)}."
            raise InputError("unknown_function", f"there is no function `{name[:80]}`", remedy)
        return functions[name]
    if len(functions) == 1:
        return next(iter(functions.values()))
    typed = [name for name, function in functions.items() if _is_typed(function)]
    pool = typed or list(functions)
    used = set().union(*(names.mentioned(functions[name]) - {name} for name in pool))
    roots = [name for name in pool if name not in used]
    if len(roots) == 1 and names.parameters(functions[roots[0]].args):
        return functions[roots[0]]
    if (stem := PurePath(file).stem) in functions:
        return functions[stem]
    cause = f"the file has several functions: {listing(pool if len(pool) > 1 else functions)}"
    raise InputError("ambiguous_function", cause, "Choose one with `--function NAME`.")


def _is_typed(function: ast.FunctionDef) -> bool:
    annotations = (p.annotation for p in names.parameters(function.args) if p.annotation)
    strings = (n.value for a in annotations for n in ast.walk(a) if isinstance(n, ast.Constant))
    return any(isinstance(text, str) and _LOOKS_TYPED.match(text) for text in strings)


class Module:
    """Runs only the statements that some variables depend on, in the file's order."""

    def __init__(self, evaluator: Evaluator, statements: list[ast.stmt]) -> None:
        self.evaluator, self.statements = evaluator, statements
        self.functions = {s.name: s for s in statements if isinstance(s, ast.FunctionDef)}
        self.binders: dict[str, list[ast.stmt]] = defaultdict(list)
        self.changers: dict[str, list[ast.stmt]] = defaultdict(list)
        self._impure: dict[str | None, bool] = {}
        self._effects: dict[str, set[str]] = {}
        for statement in statements:
            evaluator.budget.spend()
            for name in names.bound([statement]):
                self.binders[name].append(statement)
            for name in self._changed(statement):
                self.changers[name].append(statement)

    def _changed(self, statement: ast.stmt) -> set[str]:
        """What the statement may change: itself, through calls, and through other names."""
        changed = names.changed([statement]).union(*map(self._effects_of, names.called(statement)))
        for call in names.calls(statement):
            if self._changes_arguments(names.root_name(call.func)):
                given = [*call.args, *(keyword.value for keyword in call.keywords)]
                changed.update(filter(None, map(names.root_name, given)))
        pending = list(changed)
        while pending:
            for binder in self.binders.get(pending.pop(), ()):
                self.evaluator.budget.spend()
                origin = names.root_name(binder.value) if isinstance(binder, ast.Assign) else None
                if origin and origin not in changed:
                    changed.add(origin)
                    pending.append(origin)
        return changed - self.functions.keys()

    def _changes_arguments(self, name: str | None) -> bool:
        if name in self.functions and name not in self._impure:
            function = self.functions[name]
            self._impure[name] = not names.changed(function.body).isdisjoint(_own(function))
        return self._impure.get(name, False)

    def _effects_of(self, name: str) -> set[str]:
        """The module's variables that calling this function may change."""
        if name in self.functions and name not in self._effects:
            body = self.functions[name].body
            effects = self._effects[name] = names.changed(body) - _own(self.functions[name])
            for callee in set().union(*map(names.called, body)):
                effects |= self._effects_of(callee)
        return self._effects.get(name, set())

    def load(self, wanted: Iterable[str]) -> None:
        seen, chosen = {"*", *wanted}, set[ast.stmt]()
        pending = list(seen)
        while pending:
            name = pending.pop()
            binders = self.binders.get(name, [])
            is_module = all(isinstance(s, ast.Import | ast.ImportFrom) for s in binders)
            for statement in binders + ([] if is_module else self.changers.get(name, [])):
                if statement not in chosen:
                    chosen.add(statement)
                    pending += (new := _needs(statement) - seen)
                    seen |= new
        for statement in self.statements:
            if statement in chosen:
                self._run(statement)

    def _run(self, statement: ast.stmt) -> None:
        evaluator, values = self.evaluator, self.evaluator.module.values
        try:
            evaluator.evaluate(statement, evaluator.module)
        except InputError as error:
            if error.code in ("limit_steps", "limit_nodes", "bad_dim"):
                raise
            rebound = names.bound([statement]).union(
                *(_globals(f) for f in self.functions.values() if names.called(statement))
            )
            for name in names.bound([statement]) | self._changed(statement):
                if name in rebound or isinstance(values.get(name), _MUTABLE):
                    values[name] = evaluator.dims.get(name, Unreadable(error))


def _globals(function: ast.FunctionDef) -> set[str]:
    declarations = (n for n in names.same_scope(function.body) if isinstance(n, ast.Global))
    return {name for declaration in declarations for name in declaration.names}


def _own(function: ast.FunctionDef) -> set[str]:
    parameters = {parameter.arg for parameter in names.parameters(function.args)}
    return (parameters | names.bound(function.body)) - _globals(function)


def _needs(statement: ast.stmt) -> set[str]:
    if not isinstance(statement, ast.FunctionDef):
        return names.mentioned(statement)
    inside = set().union(*map(names.mentioned, statement.body)) - _own(statement)
    return inside.union(*map(names.mentioned, [statement.args, *statement.decorator_list]))
