"""Content-addressed bytes, stored once each, in compressed chunks.

Storing a blob again marks it as used, and `retention` deletes only those long unused."""

from __future__ import annotations

import errno
import hashlib
import io
import time
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import IO

from sqlalchemy import ColumnElement, Connection, and_, select, update

from tilewright.server.store.database import Database, StoreError, upsert
from tilewright.server.store.tables import blobs, chunks

CHUNK_BYTES = 1 << 20
MARK_SECONDS = 60  # a blob that was marked this lately is not marked again
_BATCH = 500  # digests in one query, well under any database's limit on parameters
_PARTIAL = -1  # the size of a blob until all its chunks are stored
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_WHOLE = blobs.c.size != _PARTIAL


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def put(connection: Connection, content: bytes) -> str:
    return put_all(connection, {"": content})[""]


def put_all(connection: Connection, files: Mapping[str, bytes]) -> dict[str, str]:
    """Store the files that are new, and give the digest of each."""
    digests = {name: digest(content) for name, content in files.items()}
    contents = {digests[name]: content for name, content in files.items()}
    for address in _missing(connection, sorted(contents)):
        for position, chunk in enumerate(_deflated(io.BytesIO(contents[address]))):
            _put_chunk(connection, address, position, chunk)
        _complete(connection, address, len(contents[address]))
    return digests


def put_file(database: Database, file: IO[bytes]) -> str:
    """Store a file of any size. Each chunk has its own transaction, so other writers go on."""
    checksum = hashlib.sha256()
    file.seek(0)
    while piece := file.read(CHUNK_BYTES):
        checksum.update(piece)
    address, length = checksum.hexdigest(), file.tell()
    with database.writing() as connection:
        if not _missing(connection, [address]):
            return address
    file.seek(0)
    for position, chunk in enumerate(_deflated(file)):
        with database.writing() as connection:
            _put_chunk(connection, address, position, chunk)
    with database.writing() as connection:
        _complete(connection, address, length)
    return address


def keep(database: Database, addresses: Sequence[str]) -> dict[str, int]:
    """Mark the blobs as used, and give the size of each that is stored whole."""
    sizes = {}
    with database.writing() as connection:
        for address in sorted(set(addresses)):
            mark = (
                update(blobs).where(blobs.c.digest == address, _WHOLE).values(used_at=time.time())
            )
            if (length := connection.scalar(mark.returning(blobs.c.size))) is not None:
                sizes[address] = length
    return sizes


@contextmanager
def spooling() -> Iterator[None]:
    """For a block that holds a blob in a temporary file, whose disk can fail as the store's can."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError from error
        code = "store_full" if error.errno in _NO_ROOM else "store_unavailable"
        cause = f"cannot use a temporary file: {error.strerror}"
        raise StoreError(code, cause, "Set TMPDIR to a folder with room for an upload.") from error


def size(connection: Connection, address: str) -> int | None:
    """None unless the whole blob is stored."""
    query = select(blobs.c.size).where(blobs.c.digest == address, _WHOLE)
    length: int | None = connection.scalar(query)
    return length


def get(connection: Connection, address: str) -> bytes:
    query = select(chunks.c.deflated).where(chunks.c.digest == address).order_by(chunks.c.position)
    content = b"".join(_inflated(chunk, address) for chunk in connection.scalars(query))
    if digest(content) != address:
        raise _damaged(address)
    return content


def stream(database: Database, address: str) -> Iterator[bytes]:
    """A blob of any size, holding one chunk at a time, and no connection between chunks."""
    checksum, position = hashlib.sha256(), 0
    query = select(chunks.c.deflated).where(chunks.c.digest == address)
    while True:
        with database.reading() as connection:
            chunk = connection.scalar(query.where(chunks.c.position == position))
        if chunk is None:
            break
        checksum.update(piece := _inflated(chunk, address))
        position += 1
        yield piece
    if checksum.hexdigest() != address:
        raise _damaged(address)


def _missing(connection: Connection, addresses: Sequence[str]) -> list[str]:
    """Mark the blobs as used, and give those whose chunks must be stored.

    The addresses are sorted: every writer locks rows in one order, or two could deadlock."""
    now = time.time()
    fresh = _among(connection, addresses, and_(_WHOLE, blobs.c.used_at > now - MARK_SECONDS))
    if not (others := [address for address in addresses if address not in fresh]):
        return []
    insert = upsert(connection, blobs)
    mark = insert.on_conflict_do_update(
        index_elements=["digest"], set_={"used_at": insert.excluded.used_at}
    )
    row = {"size": _PARTIAL, "created_at": now, "used_at": now}
    connection.execute(mark, [row | {"digest": address} for address in others])
    return sorted(_among(connection, others, ~_WHOLE))


def _among(
    connection: Connection, addresses: Sequence[str], which: ColumnElement[bool]
) -> set[str]:
    query = select(blobs.c.digest).where(which)
    batches = (addresses[start : start + _BATCH] for start in range(0, len(addresses), _BATCH))
    return {a for b in batches for a in connection.scalars(query.where(blobs.c.digest.in_(b)))}


def _deflated(file: IO[bytes]) -> Iterator[bytes]:
    while piece := file.read(CHUNK_BYTES):
        # Weights hardly shrink, and trying would be most of an upload's time.
        sample = piece[:8192]
        yield zlib.compress(piece, 3 if len(zlib.compress(sample, 1)) < 0.8 * len(sample) else 0)


def _inflated(chunk: bytes, address: str) -> bytes:
    try:
        return zlib.decompress(chunk)
    except zlib.error:
        raise _damaged(address) from None


def _put_chunk(connection: Connection, address: str, position: int, deflated: bytes) -> None:
    chunk = {"digest": address, "position": position, "deflated": deflated}
    connection.execute(upsert(connection, chunks).on_conflict_do_nothing(), chunk)


def _complete(connection: Connection, address: str, length: int) -> None:
    connection.execute(update(blobs).where(blobs.c.digest == address).values(size=length))


def _damaged(address: str) -> StoreError:
    remedy = "Restore the database from a backup, or run `tilewright cache prune --all`."
    return StoreError("store_damaged", f"the blob {address} is missing or damaged", remedy)
