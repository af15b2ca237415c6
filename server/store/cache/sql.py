"""The driver's cache in the database: what searches found, free of any caller's names."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass
from functools import lru_cache, partial

from sqlalchemy import delete, select, update

from tilewright.hardware.backend import backend_of
from tilewright.hardware.target import Target
from tilewright.server.settings import Settings
from tilewright.server.store import blobs
from tilewright.server.store.cache.memo import SqlMemo
from tilewright.server.store.database import Database, upsert
from tilewright.server.store.tables import winners
from tilewright.synthesis.driver.cache import DAMAGED, Cache, CacheKey, StoreError, key_of
from tilewright.synthesis.policy import OPTIMIZER_VERSION
from tilewright.synthesis.results.winner import INHERITED, Winner
from tilewright.synthesis.shape_key import distance
from tilewright.synthesis.shape_key import sizes as sizes_of

_FIGURES = {"timing", "time_us", "candidates", "search"}  # of a report, which every hit reads


@dataclass(frozen=True)
class SqlCache:
    database: Database

    @property
    def opener(self) -> Callable[[], AbstractContextManager[Cache]]:
        return partial(opened_cache, self.database.settings.without_secrets())

    def find(self, cache_key: CacheKey) -> Winner | None:
        """The winner of a search that was not cut short, or that had at least this budget. One
        that was measured on a busy machine is a hit only while the machine is busy. The strategy
        `cached` takes any, and does not count its hit."""
        key, winner = next(_matches(self.database, cache_key), ("", None))
        if winner and cache_key.policy.strategy != "cached":
            if was_busy(winner) and not backend_of(cache_key.target).is_busy():
                return None
            _count_hit(self.database, key)
        return winner

    def nearest(self, cache_key: CacheKey) -> Winner | None:
        sizes = sizes_of(cache_key.graph)
        for shape_key in dict.fromkeys(other.shape_key for other in cache_key.satisfied_by()):
            query = select(winners.c.sizes, winners.c.winner).where(
                winners.c.shape_key == shape_key
            )
            with self.database.reading() as connection:
                rows = connection.execute(query.order_by(winners.c.key)).all()
            # At the same sizes, only a search with other constants or less budget can be here.
            others = [row for row in rows if row.sizes != sizes]
            for row in sorted(others, key=lambda row: distance(row.sizes, sizes)):
                if winner := loaded(self.database, row.winner):
                    return winner
        return None

    def ranges(self, cache_key: CacheKey) -> Iterator[Winner]:
        sizes = sizes_of(cache_key.graph)
        for key in dict.fromkeys(other.range_key for other in cache_key.satisfied_by()):
            query = select(winners.c.sizes, winners.c.winner).where(winners.c.shape_key == key)
            with self.database.reading() as connection:
                rows = connection.execute(query.order_by(winners.c.key)).all()
            for row in sorted(rows, key=lambda row: distance(row.sizes, sizes)):
                if winner := loaded(self.database, row.winner):
                    yield winner

    def keep(self, winner: Winner, target: Target, title: str) -> None:
        """Store a winner, unless that of as long and as quiet a search is there already. One that
        was adapted gets no shape key, so that adaptations do not drift away from a search."""
        self.database.require_room()
        cache_key, now = key_of(winner, target), time.time()
        cut_at = cut_at_of(winner)
        may_be_nearest = not winner.policy.reuse_shapes and cut_at != 0
        shorter = winners.c.cut_at.is_not(None) if cut_at is None else winners.c.cut_at < cut_at
        if not was_busy(winner):
            shorter |= winners.c.winner == _busy_winner(self.database, cache_key.digest)
        content = winner.to_json().encode()
        with self.database.writing() as connection:
            found = {"cut_at": cut_at, "winner": blobs.put(connection, content)}
            found |= {"created_at": now, "used_at": now, "time_us": winner.report["time_us"]}
            found |= {"shape_key": cache_key.shape_key if may_be_nearest else None}
            insert = upsert(connection, winners).values(
                key=cache_key.digest,
                target=target.name,
                optimizer_version=OPTIMIZER_VERSION,
                sizes=sizes_of(cache_key.graph),
                title=title,
                **found,
            )
            connection.execute(
                insert.on_conflict_do_update(index_elements=["key"], set_=found, where=shorter)
            )

    def memo(self) -> SqlMemo:
        return SqlMemo(self.database)

    def titles(self, keys: Collection[str], start: str) -> dict[str, str]:
        query = select(winners.c.key, winners.c.title).where(winners.c.key.in_(keys))
        rows = self.database.rows(query.where(winners.c.title.startswith(start, autoescape=True)))
        return {row["key"]: row["title"] for row in rows}

    def retitle(self, titles: Mapping[str, str]) -> None:
        with self.database.writing() as connection:
            for key in sorted(titles):
                connection.execute(
                    update(winners).where(winners.c.key == key).values(title=titles[key])
                )


@contextmanager
def opened_cache(settings: Settings) -> Iterator[Cache]:
    with Database(settings) as database:
        yield SqlCache(database)


def _matches(database: Database, cache_key: CacheKey) -> Iterator[tuple[str, Winner]]:
    """With their keys, the best first."""
    keys, policy = [other.digest for other in cache_key.satisfied_by()], cache_key.policy
    query = select(*winners.c["key", "winner", "cut_at", "time_us"]).where(winners.c.key.in_(keys))
    if policy.strategy != "cached":
        query = query.where(
            winners.c.cut_at.is_(None) | (winners.c.cut_at >= policy.program_budget)
        )
    with database.reading() as connection:
        rows = sorted(connection.execute(query), key=lambda row: keys.index(row.key))
    if any(row.cut_at == 0 for row in rows):  # an inherited winner's strategy says little
        rows.sort(key=lambda row: row.time_us)
    return ((row.key, winner) for row in rows if (winner := loaded(database, row.winner)))


def loaded(database: Database, address: str) -> Winner | None:
    """None if it is damaged. It is then dropped, so that the next search takes its place."""
    try:
        return _load(database, address)
    except StoreError as error:
        if error.code != DAMAGED:
            raise
        logging.getLogger("tilewright.store").warning("A winner is dropped: %s.", error.cause)
    drop(database, address)
    return None


def drop(database: Database, address: str) -> None:
    with suppress(StoreError), database.deleting() as connection:
        connection.execute(delete(winners).where(winners.c.winner == address))


def swap(database: Database, address: str, winner: Winner) -> bool:
    """For another result of the same search. False if that one is no longer there."""
    content = winner.to_json().encode()
    with database.writing() as connection:
        found = {"winner": blobs.put(connection, content), "time_us": winner.report["time_us"]}
        changed = update(winners).where(winners.c.winner == address)
        return connection.execute(changed.values(used_at=time.time(), **found)).rowcount > 0


def cut_at_of(winner: Winner) -> float | None:
    """The budget that cut its search short. An inherited winner has had none of today's."""
    stop = winner.report["search"]["stop"]
    return {"budget": winner.policy.program_budget, INHERITED: 0}.get(stop)


def was_busy(winner: Winner) -> bool:
    return bool(winner.report["search"].get("busy"))


def _busy_winner(database: Database, key: str) -> str | None:
    """The blob of this key's winner, if it was measured on a busy machine."""
    address = database.scalar(select(winners.c.winner).where(winners.c.key == key))
    winner = loaded(database, address) if address else None
    return address if winner and was_busy(winner) else None


def _count_hit(database: Database, key: str) -> None:
    """A hit goes uncounted rather than wait for another writer, or fail."""
    counted = update(winners).where(winners.c.key == key)
    with suppress(StoreError), database.writing_if_free() as connection:
        connection.execute(counted.values(hits=winners.c.hits + 1, used_at=time.time()))


@lru_cache(maxsize=32)
def _load(database: Database, address: str) -> Winner:
    """Decoding is most of a hit's time, and what is behind a digest never changes."""
    content = blobs.get(database, address)
    try:
        winner = Winner.from_json(content.decode())
        if winner.report.keys() >= _FIGURES and winner.report["search"]["stop"]:
            return winner
    except MemoryError:
        raise
    except Exception as error:  # a damaged record can break any assumption of its reader
        raise blobs.damaged(address) from error
    raise blobs.damaged(address)
