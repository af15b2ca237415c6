"""Tests a program's ranges against the conditions on sizes that torch traced it under."""

from __future__ import annotations

import copy
import itertools
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import torch

from tilewright.program.errors import InputError
from tilewright.program.frontends.aten.symbols import shape_of, size_of
from tilewright.program.ir.sizes import Dim, Size

_FIRST = 64  # of each range, the number of smallest sizes that are tried
_MOST_CORNERS = 256


def require_guards(program: torch.export.ExportedProgram, inputs: Sequence[Any]) -> None:
    """Where a guard fails, the module may take a branch that the graph does not have."""
    if (guards := _guards(program)) is None:
        return
    sizes = (n for x in inputs for n in (shape_of(x) if torch.is_tensor(x) else [size_of(x)]))
    dims = sorted({d for n in sizes if isinstance(n, Size) for d in n.dims}, key=lambda d: d.name)
    for values in _samples(dims):
        try:
            guards.forward(*(_stand_in(x, values) for x in inputs))
        except AssertionError as error:
            at = ", ".join(f"{name}={size}" for name, size in values.items()) or "these sizes"
            guard = str(error).removeprefix("Guard failed: ")
            cause = f"it was traced for {guard:.300}, which does not hold at {at}"
            remedy = "Fix or narrow its sizes with --dim, or export it with sizes such as 2 * Dim."
            raise InputError("bad_dim", cause, remedy) from None


def _guards(program: torch.export.ExportedProgram) -> Any:
    """Without those against a size of 1, which torch adds without any branch."""
    own = copy.copy(program)
    own._guards_code = [c for c in getattr(own, "_guards_code", ()) if not c.endswith("!= 1")]
    return getattr(own.module(), "_guards_fn", None) if own._guards_code else None


def _samples(dims: Sequence[Dim]) -> Iterator[dict[str, int]]:
    """They leave out 1, since torch traces with 2 or more."""
    ranges = {dim.name: range(max(dim.low, 2), dim.high + 1) for dim in dims}
    corners = itertools.product(*((sizes[0], sizes[-1]) for sizes in ranges.values()))
    for corner in itertools.islice(corners, _MOST_CORNERS):
        yield dict(zip(ranges, corner, strict=True))
    usual = {dim.name: max(dim.usual, 2) for dim in dims}
    yield from (usual | {name: n} for name, sizes in ranges.items() for n in sizes[:_FIRST])


def _stand_in(value: Any, values: Mapping[str, int]) -> Any:
    def number(symbolic: Any) -> Any:
        return size.at(values) if isinstance(size := size_of(symbolic), Size) else size

    if not torch.is_tensor(value):
        return number(value)
    return SimpleNamespace(
        size=lambda: [*map(number, value.shape)],
        stride=lambda: [*map(number, value.stride())],
        storage_offset=lambda: number(value.storage_offset()),
    )
