"""Keeps the table of a batch on disk while its entries end, at a cost linear in their number."""

from __future__ import annotations

import json
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from tilewright.api.folder import explained, write_folder
from tilewright.synthesis.driver.batch_table import Row, table_files

JOURNAL = ".tilewright.rows.jsonl"
_REWRITES = 32  # for entries that end in quick succession
_STALE_SECONDS = 10


class TableFiles:
    """Each row is appended to a journal at once. The whole table is rewritten now and then."""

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


@contextmanager
def kept_table(folder: Path, rows: Sequence[Row], target: str) -> Iterator[TableFiles]:
    """However it is left, the table is then whole. Only a killed process leaves the journal."""
    table = TableFiles(folder, rows, target)
    try:
        yield table
    finally:
        table.rewrite()
