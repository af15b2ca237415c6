"""The programs of `examples/`, which a new run can start from."""

from __future__ import annotations

import ast
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path


@dataclass(frozen=True)
class Example:
    summary: str
    source: str


@cache
def examples() -> dict[str, Example]:
    package = Path(str(files("tilewright")))
    # A wheel has the folder inside the package, and a checkout has it beside the package.
    folder = (
        package / "examples" if (package / "examples").is_dir() else package.with_name("examples")
    )
    sources = {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.py"))}
    return {name: Example(ast.get_docstring(ast.parse(s)) or "", s) for name, s in sources.items()}
