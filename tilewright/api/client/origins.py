"""The text and sizes that go to a service with a graph, so that its dashboard can run it again."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from types import FunctionType
from typing import Any

from tilewright.api.live_function import own_text
from tilewright.api.optimizer import Source, checked_sizes, checked_types
from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy.entry import function_to_name
from tilewright.program.frontends.source_text import decode, read_bytes
from tilewright.program.ir.graph import Program
from tilewright.program.json_graph import dump_program
from tilewright.server.settings import read_settings

Json = dict[str, Any]


def graph_fields(program: Program, origin: Json | None) -> Json:
    return {"graph": dump_program(program)} | ({"origin": origin} if origin else {})


def origin_of(
    source: Source,
    dims: Mapping[str, int],
    inputs: Mapping[str, str],
    function: str | None,
    grad: Sequence[str] = (),
) -> Json:
    """The `origin` of a run, for a program that has been read with these arguments."""
    sizes, types, limits = checked_sizes(dims), checked_types(inputs), read_settings().limits
    origin: Json = {"dims": sizes, "inputs": types, "grad": list(grad)}
    with suppress(InputError):  # the graph is all that the run needs
        text, file = None, ""
        if isinstance(source, FunctionType):
            text, function = own_text(source, sizes, types, limits), source.__code__.co_name
        elif isinstance(source, str | os.PathLike) and _has_source(Path(source)):
            file = os.fspath(source)
            text = decode(read_bytes(file, limits), file, limits, python=True)
        if text:
            origin |= {"source": text, "function": function_to_name(text, file, function, limits)}
    return {name: value for name, value in origin.items() if value}


def _has_source(path: Path) -> bool:
    """A graph is sent anyway, and a pipe cannot be read twice."""
    return path.suffix.lower() != ".json" and path.is_file()


def lighter(body: Mapping[str, Any]) -> Iterator[Json]:
    """A run's or batch's body without its sources, and then without any `origin`."""
    runs = body.get("runs", [body])
    if any("origin" in run for run in runs):
        bare = [_without(run, "origin") for run in runs]
        sized = [
            plain | {"origin": _without(run["origin"], "source")} if run.get("origin") else plain
            for run, plain in zip(runs, bare, strict=True)
        ]
        yield from ({**body, "runs": own} if "runs" in body else own[0] for own in (sized, bare))


def _without(fields: Mapping[str, Any], name: str) -> Json:
    return {key: value for key, value in fields.items() if key != name}
