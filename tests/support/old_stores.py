"""Databases that earlier versions wrote, opened on SQLite or with the same rows on PostgreSQL."""

import gzip

from sqlalchemy import MetaData, create_engine, select

from tilewright.server.settings import Settings
from tilewright.server.store import migrations
from tilewright.server.store.database import Database


def unpack(fixture, home, revision):
    """Puts the fixture in the data folder, and gives the rows of each of its tables."""
    home.mkdir()
    (home / "tilewright.db").write_bytes(gzip.decompress(fixture.read_bytes()))
    engine, old = create_engine(f"sqlite:///{home / 'tilewright.db'}"), MetaData()
    old.reflect(engine)
    with engine.connect() as connection:
        rows = {t.name: connection.execute(select(t)).mappings().all() for t in old.sorted_tables}
    engine.dispose()
    assert rows.pop("alembic_version") == [{"version_num": revision}]
    return rows


def migrated(rows, revision):
    if url := Settings().database_url:
        engine, old = create_engine(url), MetaData()
        with engine.begin() as connection:
            migrations.upgrade(connection, revision)
            old.reflect(connection)
            for name in (name for name in rows if rows[name]):
                connection.execute(old.tables[name].insert(), list(map(dict, rows[name])))
        engine.dispose()
    return Database(Settings())
