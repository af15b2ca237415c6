"""Record which blobs each run needs, so that deleting can free the rest, and give runs turns."""

import hashlib
import json
import zlib
from collections.abc import Iterator
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0005"
down_revision = "0004"

_runs = sa.table(
    "runs", *map(sa.column, ["id", "kind", "program", "bundle"]), sa.column("artifacts", sa.JSON)
)
_HOLD = sa.text(
    "INSERT INTO holds (holder, blob, until) SELECT :holder, digest, 0 FROM blobs "
    "WHERE digest = :blob ON CONFLICT DO NOTHING"
)


def upgrade() -> None:
    op.create_table(
        "holds",
        sa.Column("holder", sa.String(64), nullable=False),
        sa.Column("blob", sa.String(64), nullable=False),
        sa.Column("until", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("holder", "blob", name="pk_holds"),
        sa.ForeignKeyConstraint(["blob"], ["blobs.digest"], "fk_holds_blob", ondelete="CASCADE"),
    )
    op.create_index("ix_holds_blob", "holds", ["blob"])
    op.add_column("runs", sa.Column("bundle", sa.String(64)))
    op.add_column("runs", sa.Column("turn", sa.BigInteger, nullable=False, server_default="0"))
    op.execute(
        "UPDATE runs SET turn = (SELECT 1 + min(position) FROM entries WHERE run = runs.id) "
        "WHERE ended_at IS NULL AND id IN (SELECT run FROM entries)"
    )
    _list_uploads(op.get_bind())
    _hold_artifacts(op.get_bind())
    op.create_index("ix_runs_bundle", "runs", ["bundle"])
    op.create_index("ix_runs_turn", "runs", ["status", "turn", "created_at"])
    op.create_index("ix_runs_started_at", "runs", ["started_at"])


def _hold_artifacts(connection: sa.Connection) -> None:
    change = sa.update(_runs).where(_runs.c.id == sa.bindparam("run"))
    known = set[str]()
    for page in _pages_of_runs(connection):
        changes = []
        for run in (run for run in page if run.artifacts):
            addresses = sorted(set(run.artifacts.values()))
            bundle = hashlib.sha256(" ".join(addresses).encode()).hexdigest()
            changes.append({"run": run.id, "bundle": bundle})
            if bundle not in known:
                known.add(bundle)
                connection.execute(_HOLD, [{"holder": bundle, "blob": at} for at in addresses])
        if changes:
            connection.execute(change, changes)


def _pages_of_runs(connection: sa.Connection) -> Iterator[Any]:
    query, last = sa.select(_runs.c.id, _runs.c.artifacts).order_by(_runs.c.id).limit(1000), ""
    while page := connection.execute(query.where(_runs.c.id > last)).all():
        yield page
        last = page[-1].id


def _list_uploads(connection: sa.Connection) -> None:
    """A model's files become dot-named artifacts of its runs, as they are of new runs."""
    for run in connection.execute(sa.select(_runs).where(_runs.c.kind == "model")).all():
        if uploads := _uploads(connection, run.program):
            change = sa.update(_runs).where(_runs.c.id == run.id)
            connection.execute(change.values(artifacts=run.artifacts | uploads))


def _uploads(connection: sa.Connection, program: str) -> dict[str, str]:
    chunks = sa.text("SELECT deflated FROM chunks WHERE digest = :digest ORDER BY position")
    pieces = connection.scalars(chunks, {"digest": program}).all()
    try:
        upload = json.loads(b"".join(map(zlib.decompress, pieces)))
        data = {f".data/{name}": blob for name, blob in upload["external_data"].items()}
        return {".model.onnx": upload["model"], **data}
    except (zlib.error, ValueError, LookupError, TypeError):
        return {}  # it is a graph that needs a plan, or was refused, or is damaged
