"""The table of a batch that a service has stored."""

from __future__ import annotations

from tilewright.server.store import batches
from tilewright.server.store.database import Database
from tilewright.server.store.runs import Run
from tilewright.synthesis.driver.batch_table import Row


def row_of(name: str, run: Run) -> Row:
    if run.error:
        return Row.failed(name, run.error.code, run.error.detail)
    return Row.succeeded(name, run.report) if run.report else Row(name, run.status.value)


def stored_table(database: Database, batch_id: str) -> tuple[list[Row], str]:
    """The rows as they stand, and the names of the targets."""
    entries = batches.entries(database, batch_id)
    targets = ", ".join(sorted({run.target for _, run in entries}))
    return [row_of(*entry) for entry in entries], targets
