"""Add what listing, progress, idempotent requests, retention and the cache's figures need."""

import time

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    _extend_winners()
    _extend_runs()
    op.add_column("blobs", sa.Column("used_at", sa.Double, nullable=False, server_default="0"))
    op.execute(sa.text("UPDATE blobs SET used_at = :now").bindparams(now=time.time()))


def _extend_winners() -> None:
    op.add_column("winners", sa.Column("shape_key", sa.String(64)))
    op.add_column("winners", sa.Column("sizes", sa.JSON))
    op.add_column("winners", sa.Column("title", sa.Text))
    op.add_column("winners", sa.Column("time_us", sa.Double))
    op.add_column("winners", sa.Column("hits", sa.BigInteger, nullable=False, server_default="0"))
    op.add_column("winners", sa.Column("used_at", sa.Double))
    op.create_index("ix_winners_shape_key", "winners", ["shape_key"])
    op.create_index("ix_winners_winner", "winners", ["winner"])


def _extend_runs() -> None:
    op.add_column(
        "runs", sa.Column("kind", sa.String(16), nullable=False, server_default="program")
    )
    op.add_column("runs", sa.Column("progress", sa.JSON))
    op.add_column("runs", sa.Column("idempotency_key", sa.String(64)))
    op.add_column("runs", sa.Column("request", sa.String(64)))
    op.create_index("ix_runs_idempotency_key", "runs", ["idempotency_key"], unique=True)
    op.create_index("ix_runs_created_at", "runs", ["created_at", "id", "function"])
    op.create_index("ix_runs_target_created_at", "runs", ["target", "created_at"])
    op.create_index("ix_runs_program", "runs", ["program"])
