"""The schema. Every change here needs a revision in `migrations/versions/`."""

from __future__ import annotations

from sqlalchemy import (
    JSON,
    BigInteger,
    Column,
    Double,
    ForeignKey,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    String,
    Table,
    Text,
)

REVISION = "0005"  # the migration that yields these tables

# Constraints have names so that a later migration can alter them, on SQLite too.
metadata = MetaData(
    naming_convention={"pk": "pk_%(table_name)s", "fk": "fk_%(table_name)s_%(column_0_name)s"}
)
Digest = String(64)
Instant = Double[float]()  # seconds since the epoch, which every database stores alike
PARTIAL = -1  # the size of a blob while some of its chunks are missing or damaged

blobs = Table(
    "blobs",
    metadata,
    Column("digest", Digest, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("used_at", Instant, nullable=False, server_default="0"),  # when a caller last sent it
)

chunks = Table(
    "chunks",
    metadata,
    Column("digest", Digest, ForeignKey("blobs.digest", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("deflated", LargeBinary, nullable=False),
)

holds = Table(
    "holds",
    metadata,
    Column("holder", Digest, primary_key=True),  # a run's bundle, or work in flight
    Column("blob", Digest, ForeignKey("blobs.digest", ondelete="CASCADE"), primary_key=True),
    Column("until", Instant, nullable=False),  # for work in flight
    Index("ix_holds_blob", "blob"),
)

winners = Table(
    "winners",
    metadata,
    Column("key", Digest, primary_key=True),
    Column("target", Text, nullable=False),
    Column("optimizer_version", Text, nullable=False),
    # The budget that cut the search short. Null if nothing was left to try.
    Column("cut_at", Double),
    Column("winner", Digest, ForeignKey("blobs.digest"), nullable=False),
    Column("created_at", Instant, nullable=False),
    Column("shape_key", Digest),  # the key, with the sizes left out
    Column("sizes", JSON(none_as_null=True)),
    Column("title", Text),  # for people
    Column("time_us", Double),
    Column("hits", BigInteger, nullable=False, server_default="0"),
    Column("used_at", Instant),
    Index("ix_winners_shape_key", "shape_key"),
    Index("ix_winners_winner", "winner"),
)

verdicts = Table(
    "verdicts",
    metadata,
    Column("key", Digest, primary_key=True),
    Column("optimizer_version", Text, nullable=False),
    Column("verdict", Text, nullable=False),
)

runs = Table(
    "runs",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("status", String(16), nullable=False),
    Column("key", Digest, nullable=False),
    Column("function", Text, nullable=False),
    Column("target", Text, nullable=False),
    Column("policy", JSON, nullable=False),
    Column("program", Digest, ForeignKey("blobs.digest"), nullable=False),
    Column("attempts", Integer, nullable=False),
    Column("lease", String(32)),
    Column("leased_until", Instant),
    Column("created_at", Instant, nullable=False),
    Column("started_at", Instant),
    Column("ended_at", Instant),
    Column("report", JSON(none_as_null=True)),
    Column("error", JSON(none_as_null=True)),
    Column("artifacts", JSON, nullable=False),  # file name -> digest
    Column("kind", String(16), nullable=False, server_default="program"),
    Column("progress", JSON(none_as_null=True)),
    # Digests of the caller's `Idempotency-Key`, and of the request that came with it.
    Column("idempotency_key", Digest),
    Column("request", Digest),
    Column("sizes", JSON(none_as_null=True)),  # `dims` and `inputs`, for people
    Column("bundle", Digest),  # holds the artifacts' blobs, so it must change with them
    Column("turn", BigInteger, nullable=False, server_default="0"),
    Index("ix_runs_bundle", "bundle"),
    Index("ix_runs_turn", "status", "turn", "created_at"),
    Index("ix_runs_started_at", "started_at"),
    Index("ix_runs_status_created_at", "status", "created_at"),
    Index("ix_runs_idempotency_key", "idempotency_key", unique=True),
    # With the name in it, a search by text reads no row that does not match.
    Index("ix_runs_created_at", "created_at", "id", "function"),
    Index("ix_runs_target_created_at", "target", "created_at"),
    Index("ix_runs_program", "program"),
)

uses = Table(
    "uses",
    metadata,
    Column("run", String(32), ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True),
    Column("winner", Digest, primary_key=True),  # its key
    Column("kernel", Text, nullable=False),  # what the run calls it
    Index("ix_uses_winner", "winner"),
)

batches = Table(
    "batches",
    metadata,
    Column("id", String(32), primary_key=True),
    Column("name", Text),
    Column("created_at", Instant, nullable=False),
    Column("idempotency_key", Digest),
    Column("request", Digest),
    Index("ix_batches_created_at", "created_at", "id"),
    Index("ix_batches_idempotency_key", "idempotency_key", unique=True),
)

entries = Table(
    "entries",
    metadata,
    Column("batch", String(32), ForeignKey("batches.id", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("name", Text, nullable=False),
    Column("run", String(32), ForeignKey("runs.id"), nullable=False),
    Index("ix_entries_run", "run"),
)
