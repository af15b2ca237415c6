"""Create the blobs, the winner cache, the memo's verdicts and the runs."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def upgrade() -> None:
    _create_blobs()
    _create_caches()
    _create_runs()


def _create_blobs() -> None:
    op.create_table(
        "blobs",
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("digest", name="pk_blobs"),
    )
    op.create_table(
        "chunks",
        sa.Column("digest", sa.String(64), nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("deflated", sa.LargeBinary, nullable=False),
        sa.PrimaryKeyConstraint("digest", "position", name="pk_chunks"),
        sa.ForeignKeyConstraint(
            ["digest"], ["blobs.digest"], name="fk_chunks_digest", ondelete="CASCADE"
        ),
    )


def _create_caches() -> None:
    op.create_table(
        "winners",
        sa.Column("key", sa.String(64), nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("optimizer_version", sa.Text, nullable=False),
        sa.Column("cut_at", sa.Double),
        sa.Column("winner", sa.String(64), nullable=False),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_winners"),
        sa.ForeignKeyConstraint(["winner"], ["blobs.digest"], name="fk_winners_winner"),
    )
    op.create_table(
        "verdicts",
        sa.Column("key", sa.String(64), nullable=False),
        sa.Column("optimizer_version", sa.Text, nullable=False),
        sa.Column("verdict", sa.Text, nullable=False),
        sa.PrimaryKeyConstraint("key", name="pk_verdicts"),
    )


def _create_runs() -> None:
    op.create_table(
        "runs",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("status", sa.String(16), nullable=False),
        sa.Column("key", sa.String(64), nullable=False),
        sa.Column("function", sa.Text, nullable=False),
        sa.Column("target", sa.Text, nullable=False),
        sa.Column("policy", sa.JSON, nullable=False),
        sa.Column("program", sa.String(64), nullable=False),
        sa.Column("attempts", sa.Integer, nullable=False),
        sa.Column("lease", sa.String(32)),
        sa.Column("leased_until", sa.Double),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("started_at", sa.Double),
        sa.Column("ended_at", sa.Double),
        sa.Column("report", sa.JSON),
        sa.Column("error", sa.JSON),
        sa.Column("artifacts", sa.JSON, nullable=False),
        sa.PrimaryKeyConstraint("id", name="pk_runs"),
        sa.ForeignKeyConstraint(["program"], ["blobs.digest"], name="fk_runs_program"),
    )
    op.create_index("ix_runs_status_created_at", "runs", ["status", "created_at"])
