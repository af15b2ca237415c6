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

REVISION = "0001"  # the migration that yields these tables

# Constraints have names so that a later migration can alter them, on SQLite too.
metadata = MetaData(
    naming_convention={"pk": "pk_%(table_name)s", "fk": "fk_%(table_name)s_%(column_0_name)s"}
)
Digest = String(64)
Instant = Double[float]()  # seconds since the epoch, which every database stores alike

blobs = Table(
    "blobs",
    metadata,
    Column("digest", Digest, primary_key=True),
    Column("size", BigInteger, nullable=False),
    Column("created_at", Instant, nullable=False),
)

chunks = Table(
    "chunks",
    metadata,
    Column("digest", Digest, ForeignKey("blobs.digest", ondelete="CASCADE"), primary_key=True),
    Column("position", Integer, primary_key=True),
    Column("deflated", LargeBinary, nullable=False),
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
    Index("ix_runs_status_created_at", "status", "created_at"),
)
