"""Add batches, which are lists of runs."""

import sqlalchemy as sa
from alembic import op

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    op.create_table(
        "batches",
        sa.Column("id", sa.String(32), nullable=False),
        sa.Column("name", sa.Text),
        sa.Column("created_at", sa.Double, nullable=False),
        sa.Column("idempotency_key", sa.String(64)),
        sa.Column("request", sa.String(64)),
        sa.PrimaryKeyConstraint("id", name="pk_batches"),
    )
    op.create_index("ix_batches_created_at", "batches", ["created_at", "id"])
    op.create_index("ix_batches_idempotency_key", "batches", ["idempotency_key"], unique=True)
    op.create_table(
        "entries",
        sa.Column("batch", sa.String(32), nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("run", sa.String(32), nullable=False),
        sa.PrimaryKeyConstraint("batch", "position", name="pk_entries"),
        sa.ForeignKeyConstraint(["batch"], ["batches.id"], "fk_entries_batch", ondelete="CASCADE"),
        sa.ForeignKeyConstraint(["run"], ["runs.id"], "fk_entries_run"),
    )
    op.create_index("ix_entries_run", "entries", ["run"])
