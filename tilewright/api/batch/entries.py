"""Turns the items of a folder or manifest into entries that read and write this machine's disk."""

from __future__ import annotations

import itertools
import json
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from tilewright.api.batch.manifest import Item, read_items
from tilewright.api.folder import (
    check_folder,
    check_kernel_folder,
    check_plan_folder,
    explained,
    write_folder,
)
from tilewright.api.request import Request, is_model
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.frontends.onnx.external import LARGEST_MODEL
from tilewright.program.frontends.source_text import read_bytes
from tilewright.program.ir.graph import Program
from tilewright.program.ir.model import Model
from tilewright.program.ir.ranges import Given
from tilewright.program.limits import Limits
from tilewright.server.settings import read_settings
from tilewright.server.store.uploaded_model import size_names
from tilewright.synthesis.driver.batch import Entry
from tilewright.synthesis.driver.batch_table import AS_CSV, AS_JSON, Row, table_files

_LONGEST_FOLDER = 60  # characters, which take up to 4 of a name's 255 bytes each
JOURNAL = ".tilewright.rows.jsonl"
_REWRITES = 32  # for entries that end in quick succession
_STALE_SECONDS = 10


@dataclass(frozen=True)
class LocalBatch:
    """There is an entry for each item."""

    name: str
    items: Sequence[Item]
    entries: Sequence[Entry]
    dims: Given
    out: Path | None


def batch_name(source: Path) -> str:
    return source.resolve().stem or "batch"


def read_batch(source: Path, dims: Given, out: Path | None) -> LocalBatch:
    items = read_items(source, read_settings().limits)
    if out:
        check_folder(out, (AS_CSV, AS_JSON))
    return LocalBatch(batch_name(source), items, entries_of(items, dims, out), dims, out)


def tabulated(
    batch: LocalBatch,
    ended: Iterable[tuple[int, Row]],
    target: str,
    tell: Callable[[int, Row], None] = lambda *_: None,
) -> list[Row]:
    """Keeps each row as its entry ends, and tells how many have."""
    rows = [Row(entry.name) for entry in batch.entries]
    table = _TableFiles(batch.out, rows, target) if batch.out else None
    try:
        for count, (position, row) in enumerate(ended, 1):
            rows[position] = row
            if table:
                table.add(row)
            tell(count, row)
    finally:  # only a killed process leaves the journal
        if table:
            table.rewrite()
    return rows


def entries_of(items: Sequence[Item], dims: Given, out: Path | None) -> list[Entry]:
    """`dims` are for every item that has such a size and does not give it a value."""
    names = _distinct(item.name for item in items)
    plain = (re.sub(r"^\.|[^\w.+=-]", "_", name)[:_LONGEST_FOLDER] for name in names)
    folders = _distinct(plain, taken=(AS_CSV, AS_JSON))
    return [
        _entry(item, name, dims, out and out / folder)
        for item, name, folder in zip(items, names, folders, strict=True)
    ]


def _entry(item: Item, name: str, dims: Given, folder: Path | None) -> Entry:
    read = partial(_read, item, dims)
    if folder is None:
        return Entry(name, read)
    return Entry(name, read, partial(write_folder, folder), partial(_check, item, folder))


def _check(item: Item, folder: Path, target: Target) -> None:
    if is_model(item.path):
        return check_plan_folder(folder, target)
    check_kernel_folder(folder, target)


def _distinct(names: Iterable[str], taken: Iterable[str] = ()) -> list[str]:
    """They differ in more than case, as folders must on some systems."""
    seen, found = set(taken), []
    numbers = defaultdict[str, Iterator[int]](partial(itertools.count, 2))
    for name in names:
        options = itertools.chain([name], (f"{name}-{n}" for n in numbers[name.casefold()]))
        found.append(next(option for option in options if option.casefold() not in seen))
        seen.add(found[-1].casefold())
    return found


def _read(item: Item, dims: Given) -> Model | Program:
    request = request_of(item, dims)
    return request.model() if is_model(item.path) else request.program()


def request_of(item: Item, dims: Given) -> Request:
    """Of the shared sizes, an item takes those that it has. It must have its own."""
    shared = {**dims, **item.shared_dims}
    if not is_model(item.path):
        shared = {name: size for name, size in shared.items() if _has_size(item, name, size)}
    elif shared and item.dims and _lacks_own_size(item):
        shared = {}  # so that its reader names the size
    sizes = {**shared, **item.dims}
    return Request(item.path, sizes, item.inputs, item.function, spare_dims=bool(shared))


def _has_size(item: Item, name: str, size: int | str) -> bool:
    try:
        Request(item.path, {name: size}, item.inputs, item.function).program()
    except InputError as error:
        return error.code != "unknown_dim"
    return True


def _lacks_own_size(item: Item) -> bool:
    try:
        content = read_bytes(str(item.path), Limits(source_bytes=LARGEST_MODEL))
        return not size_names(content, item.inputs).issuperset(item.dims)
    except InputError:
        return False  # its reader meets the same fault


class _TableFiles:
    """Each row is appended to a journal at once, and the whole table is rewritten now and then,
    so that the cost is linear in the number of rows."""

    def __init__(self, folder: Path, rows: Sequence[Row], target: str) -> None:
        self._folder, self._rows, self._target = folder, rows, target
        self._unwritten, self._written_at = 0, -float("inf")

    def add(self, row: Row) -> None:
        """It is among the rows already."""
        self._unwritten += 1
        is_stale = time.monotonic() - self._written_at > _STALE_SECONDS
        if is_stale or self._unwritten * _REWRITES >= len(self._rows):
            return self.rewrite()
        with explained(self._folder), (self._folder / JOURNAL).open("a") as journal:
            journal.write(json.dumps(vars(row)) + "\n")

    def rewrite(self) -> None:
        if self._unwritten:
            write_folder(self._folder, table_files(self._rows, self._target))
            with explained(self._folder):
                (self._folder / JOURNAL).unlink(missing_ok=True)
            self._unwritten, self._written_at = 0, time.monotonic()
