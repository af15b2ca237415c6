"""Content-addressed bytes, stored once each, in compressed chunks."""

from __future__ import annotations

import hashlib
import time
import zlib
from collections.abc import Mapping

from sqlalchemy import Connection, select

from tilewright.server.store.database import upsert
from tilewright.server.store.tables import blobs, chunks

CHUNK_BYTES = 1 << 20
_BATCH = 500  # digests in one query, well under any database's limit on parameters


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def put(connection: Connection, content: bytes) -> str:
    return put_all(connection, {"": content})[""]


def put_all(connection: Connection, files: Mapping[str, bytes]) -> dict[str, str]:
    """Store the files that are new, and give the digest of each."""
    digests = {name: digest(content) for name, content in files.items()}
    new = {digests[name]: content for name, content in files.items()}
    wanted = sorted(new)  # one order for every writer, or two could deadlock
    for start in range(0, len(wanted), _BATCH):
        among = blobs.c.digest.in_(wanted[start : start + _BATCH])
        for known in connection.scalars(select(blobs.c.digest).where(among)):
            del new[known]
    for address in sorted(new):
        _insert(connection, address, new[address])
    return digests


def get(connection: Connection, address: str) -> bytes:
    query = select(chunks.c.deflated).where(chunks.c.digest == address).order_by(chunks.c.position)
    content = b"".join(zlib.decompress(chunk) for chunk in connection.scalars(query))
    if digest(content) != address:
        raise KeyError(f"the blob {address} is missing or damaged")
    return content


def _insert(connection: Connection, address: str, content: bytes) -> None:
    blob = {"digest": address, "size": len(content), "created_at": time.time()}
    connection.execute(upsert(connection, blobs).on_conflict_do_nothing(), blob)
    for position, start in enumerate(range(0, len(content), CHUNK_BYTES)):
        deflated = zlib.compress(content[start : start + CHUNK_BYTES])
        chunk = {"digest": address, "position": position, "deflated": deflated}
        connection.execute(upsert(connection, chunks).on_conflict_do_nothing(), chunk)
