"""Executes a user's file as a module, inside its package if it has one, against the stand-in."""

from __future__ import annotations

import ast
import importlib
import linecache
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any

from tilewright.hardware.accelerator.nki.launch import LaunchedWhileLoading
from tilewright.hardware.accelerator.nki.modules import stand_ins
from tilewright.hardware.accelerator.nki.source_lines import (
    is_beside,
    is_package,
    located,
    place_of,
    top_folder,
)
from tilewright.hardware.accelerator.nki.tiles import Site
from tilewright.program.errors import InputError
from tilewright.program.frontends.source_text import decode, read_bytes
from tilewright.program.limits import DEFAULT_LIMITS

_MODULE, _PACKAGE = "profiled_kernel", "profiled_package"


@contextmanager
def opened(file: str) -> Iterator[dict[str, Any]]:
    """The file's globals. Until the end, AWS's modules are the stand-ins, the file's neighbours
    can be imported, and what it prints goes to stderr."""
    text = decode(read_bytes(file), file, DEFAULT_LIMITS, python=True)
    with _imports_undone(file), redirect_stdout(sys.stderr):
        with located(file):
            module = _executed(file, ast.parse(text, file))
        yield vars(module)


@contextmanager
def _imports_undone(file: str) -> Iterator[None]:
    before, path, quiet = dict(sys.modules), list(sys.path), sys.dont_write_bytecode
    sys.modules.update(ours := stand_ins())
    sys.path.append(os.path.dirname(os.path.abspath(file)))
    sys.dont_write_bytecode = True
    linecache.checkcache()
    importlib.invalidate_caches()
    try:
        yield
    finally:
        sys.path[:], sys.dont_write_bytecode = path, quiet
        new = {name: module for name, module in sys.modules.items() if name not in before}
        users = {name for name, module in new.items() if _is_users(module, file, ours)}
        for name in ours.keys() | {n for n in new if n in users or n.partition(".")[0] in users}:
            sys.modules.pop(name, None)
        sys.modules.update({name: before[name] for name in ours if name in before})


def _is_users(module: object, file: str, ours: dict[str, ModuleType]) -> bool:
    contents = getattr(module, "__dict__", {})
    origin = contents.get("__file__")
    holds_ours = any(type(v) is ModuleType and v in ours.values() for v in contents.values())
    return holds_ours or (isinstance(origin, str) and is_beside(origin, file))


def _executed(file: str, tree: ast.Module) -> ModuleType:
    """A script is executed up to its first launch of a kernel."""
    with _launches_refused(file, but_by=None):
        package = _package(file, tree)
    name = f"{package}.{Path(file).stem}".removesuffix(".__init__") if package else _MODULE
    if package and name in sys.modules:
        return sys.modules[name]
    module = sys.modules[name] = ModuleType(name)
    module.__file__, module.__package__ = file, package
    with _launches_refused(file, but_by=file):
        exec(compile(tree, file, "exec", dont_inherit=True), vars(module))
    return module


@contextmanager
def _launches_refused(file: str, but_by: str | None) -> Iterator[None]:
    try:
        yield
    except LaunchedWhileLoading as launch:
        frames = traceback.extract_tb(launch.__traceback__)
        last = [frame for frame in frames if frame.name == "<module>"][-1]
        if last.filename != but_by:
            cause = f"a kernel is launched while {Path(file).name} is being imported"
            remedy = 'Move the launch under `if __name__ == "__main__":`.'
            place = place_of(Site(last.filename, last.lineno or 0))
            raise InputError("kernel_failed", cause, remedy, place) from None


def _package(file: str, tree: ast.Module) -> str:
    """Imports the package that the file is in, and gives its name. Without `__init__.py`, it
    reaches as far up as the file's relative imports do."""
    folder, top = Path(os.path.abspath(file)).parent, Path(top_folder(file))
    levels = (node.level for node in ast.walk(tree) if isinstance(node, ast.ImportFrom))
    reached = [folder, *folder.parents][: max(levels, default=0)]
    if not reached and not is_package(str(folder)):
        return ""
    top = min([top, *reached], key=lambda path: len(path.parts))
    name = top.name if top.name.isidentifier() and top.name not in sys.modules else _PACKAGE
    _import_top(name, top, file)
    package = ".".join([name, *folder.relative_to(top).parts])
    importlib.import_module(package)
    return package


def _import_top(name: str, folder: Path, file: str) -> None:
    spec = spec_from_file_location(name, folder / "__init__.py")
    if spec and spec.loader and is_package(str(folder)):
        sys.modules[name] = module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])
    else:
        package = sys.modules[name] = module_from_spec(ModuleSpec(name, None, is_package=True))
        package.__path__, package.__file__ = [str(folder)], file
