"""Which runs used each cached winner. A use is deleted with its run."""

from __future__ import annotations

from collections.abc import Mapping

from sqlalchemy import Connection, bindparam, insert, select

from tilewright.server.store.tables import uses, winners

# A winner that the cache did not keep has no uses. Built once, since each cache hit runs it.
_ADD = insert(uses).from_select(
    ["run", "winner", "kernel"],
    select(
        bindparam("user", type_=uses.c.run.type),
        winners.c.key,
        bindparam("name", type_=uses.c.kernel.type),
    ).where(winners.c.key == bindparam("entry")),
)


def add(connection: Connection, used: Mapping[str, Mapping[str, str]]) -> None:
    """`used` has, for each run's id, the names of its kernels by their winners' keys."""
    rows = [
        {"user": run, "entry": key, "name": name}
        for run, kernels in used.items()
        for key, name in kernels.items()
    ]
    if rows:
        connection.execute(_ADD, rows)
