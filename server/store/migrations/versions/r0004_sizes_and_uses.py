"""Add each run's sizes, and which runs used each winner."""

import json
import zlib
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    op.add_column("runs", sa.Column("sizes", sa.JSON))
    op.create_table(
        "uses",
        sa.Column("run", sa.String(32), nullable=False),
        sa.Column("winner", sa.String(64), nullable=False),
        sa.Column("kernel", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("run", "winner", name="pk_uses"),
        sa.ForeignKeyConstraint(["run"], ["runs.id"], "fk_uses_run", ondelete="CASCADE"),
    )
    op.create_index("ix_uses_winner", "uses", ["winner"])
    op.execute(
        "INSERT INTO uses (run, winner, kernel) SELECT id, key, function FROM runs "
        "WHERE status = 'succeeded' AND key IN (SELECT key FROM winners)"
    )
    _fill_sizes(op.get_bind())


def _fill_sizes(connection: sa.Connection) -> None:
    runs = sa.table("runs", sa.column("program"), sa.column("sizes", sa.JSON))
    chunks = sa.text("SELECT deflated FROM chunks WHERE digest = :digest ORDER BY position")
    for program in connection.scalars(sa.select(runs.c.program).distinct()).all():
        try:
            pieces = connection.scalars(chunks, {"digest": program}).all()
            sizes = _sizes(json.loads(b"".join(map(zlib.decompress, pieces))))
        except (zlib.error, ValueError, LookupError, TypeError):
            continue  # a refused entry has no program, and a damaged one must not stop the rest
        connection.execute(runs.update().where(runs.c.program == program).values(sizes=sizes))


def _sizes(program: dict[str, Any]) -> dict[str, Any]:
    if "model" in program:
        return {"dims": program["dims"], "inputs": program["inputs"]}
    types = {i["name"]: f"{i['dtype']}{i['shape']}" for i in program["inputs"]}
    return {"dims": {}, "inputs": types}
