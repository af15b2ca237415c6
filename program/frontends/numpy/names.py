"""Which variables a piece of syntax binds, reads and changes in place."""

from __future__ import annotations

import ast
from collections.abc import Iterable, Iterator

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


def parameters(arguments: ast.arguments) -> list[ast.arg]:
    starred = [argument for argument in (arguments.vararg, arguments.kwarg) if argument]
    return [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs, *starred]


def same_scope(roots: Iterable[ast.AST]) -> Iterator[ast.AST]:
    """The syntax under the roots, without the insides of functions and classes."""
    stack = list(roots)
    while stack:
        yield (node := stack.pop())
        if isinstance(node, ast.comprehension):
            stack += [node.iter, *node.ifs]
        elif not isinstance(node, _DEFINITIONS | ast.Lambda | ast.Name | ast.Constant):
            stack.extend(ast.iter_child_nodes(node))


def bound(roots: Iterable[ast.AST]) -> set[str]:
    names = set()
    for node in same_scope(roots):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            names.add(node.id)
        elif isinstance(node, _DEFINITIONS):
            names.add(node.name)
        elif isinstance(node, ast.alias):
            names.add(node.asname or node.name.partition(".")[0])
    return names


def mentioned(root: ast.AST) -> set[str]:
    return {node.id for node in ast.walk(root) if isinstance(node, ast.Name)}


def root_name(node: ast.AST) -> str | None:
    """`a`, of `a.T[0]`."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return node.id if isinstance(node, ast.Name) else None


def changed(roots: Iterable[ast.AST]) -> set[str]:
    """The variables whose values may be changed in place, or rebound through `global`."""
    targets: list[ast.AST] = []
    names: set[str | None] = set()
    for node in same_scope(roots):
        match node:
            case ast.Global():
                names.update(node.names)
            case ast.AugAssign():
                targets.append(node.target)
            case ast.Subscript(ctx=ast.Store() | ast.Del()) | ast.Attribute(ctx=ast.Store()):
                targets.append(node)
            case ast.keyword(arg="out"):
                targets.append(node.value)
            case ast.Call(func=ast.Attribute(attr="pop")):
                targets.append(node.func)
            case ast.Expr(value=ast.Call() as call) if root_name(call.func) != "print":
                targets += [call.func, *call.args]
    names.update(map(root_name, targets))
    return {name for name in names if name}


def calls(root: ast.AST) -> list[ast.Call]:
    return [node for node in same_scope([root]) if isinstance(node, ast.Call)]


def called(root: ast.AST) -> set[str]:
    return {call.func.id for call in calls(root) if isinstance(call.func, ast.Name)}
