"""The winner cache: what a search found, free of any caller's names."""

from __future__ import annotations

import json
import time
from dataclasses import asdict
from functools import lru_cache

from sqlalchemy import or_, select

from tilewright.hardware.target import Target
from tilewright.program.graph import Graph
from tilewright.server.store import blobs
from tilewright.server.store.database import Database, upsert
from tilewright.server.store.tables import winners
from tilewright.synthesis.policy import OPTIMIZER_VERSION, Policy
from tilewright.synthesis.winner import Winner


def cache_key(graph: Graph, target: Target, policy: Policy) -> str:
    """The budget is left out: one entry answers for every budget that it covers."""
    choices = {name: value for name, value in asdict(policy).items() if name != "budget"}
    parts = [graph.key, target.digest, choices, OPTIMIZER_VERSION]
    return blobs.digest(json.dumps(parts, sort_keys=True).encode())


def find(database: Database, graph: Graph, target: Target, policy: Policy) -> Winner | None:
    """The winner of a search that was exhaustive, or that had at least this budget."""
    covers = or_(winners.c.cut_at.is_(None), winners.c.cut_at >= policy.budget)
    query = select(winners.c.winner).where(
        winners.c.key == cache_key(graph, target, policy), covers
    )
    with database.reading() as connection:
        address = connection.scalar(query)
    return _load(database, address) if address else None


def keep(database: Database, graph: Graph, target: Target, policy: Policy, winner: Winner) -> None:
    """Store a winner, unless that of a search that went as far is there already."""
    cut_at = None if winner.report["search"]["stop"] == "exhausted" else policy.budget
    shorter = winners.c.cut_at.is_not(None) if cut_at is None else winners.c.cut_at < cut_at
    content = winner.to_json().encode()
    with database.writing() as connection:
        found = {"cut_at": cut_at, "winner": blobs.put(connection, content)}
        found["created_at"] = time.time()
        insert = upsert(connection, winners).values(
            key=cache_key(graph, target, policy),
            target=target.name,
            optimizer_version=OPTIMIZER_VERSION,
            **found,
        )
        connection.execute(
            insert.on_conflict_do_update(index_elements=["key"], set_=found, where=shorter)
        )


@lru_cache(maxsize=32)
def _load(database: Database, address: str) -> Winner:
    """Decoding is most of a hit's time, and what is behind a digest never changes."""
    with database.reading() as connection:
        return Winner.from_json(blobs.get(connection, address).decode())
