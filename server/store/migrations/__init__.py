"""Alembic's history of the schema, applied whenever a database is opened."""

from __future__ import annotations

import threading
from pathlib import Path

from alembic import command
from alembic.config import Config
from alembic.script import ScriptDirectory
from sqlalchemy import Connection

_lock = threading.Lock()  # Alembic keeps its context in a global


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", str(Path(__file__).parent).replace("%", "%%"))
    return config


def revisions() -> list[str]:
    """Every revision, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def upgrade(connection: Connection, revision: str = "head") -> None:
    """Apply the missing revisions inside the connection's transaction."""
    config = _config()
    config.attributes["connection"] = connection
    with _lock:
        command.upgrade(config, revision)
