"""The search's memo of proved and refuted steps, kept in SQL."""

from __future__ import annotations

from sqlalchemy import select

from tilewright.server.store.blobs import digest
from tilewright.server.store.database import Database, upsert
from tilewright.server.store.tables import verdicts
from tilewright.synthesis.driver.cache import DAMAGED, StoreError
from tilewright.synthesis.policy import OPTIMIZER_VERSION


class SqlMemo:
    """New verdicts wait in memory for `save`, so a search that is refused leaves nothing."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._new: dict[str, str] = {}

    def recall(self, key: str) -> str | None:
        if (address := _address(key)) in self._new:
            return self._new[address]
        try:
            return self._database.scalar(
                select(verdicts.c.verdict).where(verdicts.c.key == address)
            )
        except StoreError as error:
            if error.code != DAMAGED:
                raise
            return None

    def remember(self, key: str, verdict: str) -> None:
        self._new[_address(key)] = verdict

    def save(self) -> None:
        """A verdict replaces the one that is there, which was not used and may be damaged."""
        rows = [
            {"key": address, "optimizer_version": OPTIMIZER_VERSION, "verdict": verdict}
            for address, verdict in sorted(self._new.items())
        ]
        if rows:
            with self._database.writing() as connection:
                insert = upsert(connection, verdicts)
                new = {"verdict": insert.excluded.verdict}
                replacing = insert.on_conflict_do_update(index_elements=["key"], set_=new)
                connection.execute(replacing, rows)
        self._new.clear()


def _address(key: str) -> str:
    return digest(f"{OPTIMIZER_VERSION}\n{key}".encode())
