"""The database as the compile driver's cache."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial

from sqlalchemy import select, update

from tilewright.hardware.target import Target
from tilewright.server.settings import Settings
from tilewright.server.store.cache import winners
from tilewright.server.store.cache.memo import SqlMemo
from tilewright.server.store.database import Database
from tilewright.server.store.tables import winners as table
from tilewright.synthesis.driver.cache import Cache, CacheKey
from tilewright.synthesis.results.winner import Winner


@dataclass(frozen=True)
class SqlCache:
    database: Database

    @property
    def opener(self) -> Callable[[], AbstractContextManager[Cache]]:
        return partial(opened_cache, self.database.settings.without_secrets())

    def find(self, cache_key: CacheKey) -> Winner | None:
        return winners.find(self.database, cache_key)

    def nearest(self, cache_key: CacheKey) -> Winner | None:
        return winners.nearest(self.database, cache_key)

    def keep(self, winner: Winner, target: Target, title: str) -> None:
        self.database.require_room()
        winners.keep(self.database, winner, target, title)

    def memo(self) -> SqlMemo:
        return SqlMemo(self.database)

    def titles(self, keys: Collection[str], start: str) -> dict[str, str]:
        query = select(table.c.key, table.c.title).where(table.c.key.in_(keys))
        with self.database.reading() as connection:
            rows = connection.execute(query.where(table.c.title.startswith(start, autoescape=True)))
            return {row.key: row.title for row in rows}

    def retitle(self, titles: Mapping[str, str]) -> None:
        with self.database.writing() as connection:
            for key in sorted(titles):
                connection.execute(
                    update(table).where(table.c.key == key).values(title=titles[key])
                )


@contextmanager
def opened_cache(settings: Settings) -> Iterator[Cache]:
    with Database(settings) as database:
        yield SqlCache(database)
