"""Content-addressed bytes, stored once each, in compressed chunks.

Storing a blob again mends whatever of it is damaged. Whoever stores one must refer to it in the
same transaction, or have a `Hold`."""

from __future__ import annotations

import errno
import hashlib
import io
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import IO

from sqlalchemy import Connection, bindparam, delete, select, update

from tilewright.server.store.database import Database, upsert
from tilewright.server.store.disk import NO_ROOM
from tilewright.server.store.holds import Hold
from tilewright.server.store.tables import PARTIAL, blobs, chunks
from tilewright.synthesis.driver.cache import DAMAGED, FULL, StoreError

CHUNK_BYTES = 1 << 20
_BATCH = 500  # digests in one query, well under any database's limit on parameters
_WHOLE = blobs.c.size != PARTIAL
_STORED = (
    select(blobs.c.digest, blobs.c.size, chunks.c.deflated)
    .outerjoin_from(blobs, chunks)
    .where(blobs.c.digest.in_(bindparam("addresses", expanding=True)))
    .order_by(blobs.c.digest, chunks.c.position)
)


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


def digest_of_file(file: IO[bytes]) -> tuple[str, int]:
    """And its length."""
    checksum = hashlib.sha256()
    for piece in _pieces(file):
        checksum.update(piece)
    return checksum.hexdigest(), file.tell()


def put(connection: Connection, content: bytes) -> str:
    return put_all(connection, {"": content})[""]


def put_all(connection: Connection, files: Mapping[str, bytes]) -> dict[str, str]:
    """Store the files that are new, and give the digest of each."""
    digests = {name: digest(content) for name, content in files.items()}
    contents = {digests[name]: content for name, content in files.items()}
    # Sorted: every writer locks rows in one order, or two could deadlock.
    for address in sorted(contents.keys() - set(_intact(connection, contents))):
        _begin(connection, address)
        for position, piece in enumerate(_pieces(io.BytesIO(contents[address]))):
            _put_chunk(connection, address, position, _deflated(piece))
        _complete(connection, address, len(contents[address]))
    return digests


def put_file(database: Database, file: IO[bytes], address: str, hold: Hold) -> None:
    """Store a file of any size. Each chunk has its own transaction, so other writers go on."""
    with database.writing() as connection:
        _begin(connection, address)
        hold.add(connection, [address])
    for position, piece in enumerate(_pieces(file)):
        if _inflated(_chunk(database, address, position)) != piece:
            deflated = _deflated(piece)
            with database.writing() as connection:
                _put_chunk(connection, address, position, deflated)
    with database.writing() as connection:
        _complete(connection, address, file.tell())


@contextmanager
def spooling() -> Iterator[None]:
    """For a block that holds a blob in a temporary file, whose disk can fail as the store's can."""
    try:
        yield
    except OSError as error:
        if error.errno == errno.ENOMEM:
            raise MemoryError from error
        code = FULL if error.errno in NO_ROOM else "store_unavailable"
        cause = f"cannot use a temporary file: {error.strerror}"
        raise StoreError(code, cause, "Set TMPDIR to a folder with room for an upload.") from error


def size(store: Database | Connection, address: str) -> int | None:
    """None unless the whole blob is stored."""
    return store.scalar(select(blobs.c.size).where(blobs.c.digest == address, _WHOLE))


def required_size(database: Database, address: str) -> int:
    if (length := size(database, address)) is None:
        raise damaged(address)
    return length


def is_known(database: Database, address: str) -> bool:
    """Whole or not."""
    return database.scalar(select(blobs.c.size).where(blobs.c.digest == address)) is not None


def get(database: Database, address: str) -> bytes:
    query = select(chunks.c.deflated).where(chunks.c.digest == address).order_by(chunks.c.position)
    with database.reading() as connection:
        content = b"".join(map(_inflated, connection.scalars(query)))
    if digest(content) != address:
        raise _disowned(database, address)
    return content


def stream(database: Database, address: str) -> Iterator[bytes]:
    """A blob of any size, holding little of it at a time, and no connection between chunks. The
    last piece waits for the checksum, so that no reader gets all of a damaged one."""
    checksum, position, piece = hashlib.sha256(), 0, b""
    while (chunk := _chunk(database, address, position)) is not None:
        yield piece
        checksum.update(piece := _inflated(chunk))
        position += 1
    if checksum.hexdigest() != address:
        raise _disowned(database, address)
    yield piece


def _intact(connection: Connection, contents: Mapping[str, bytes]) -> Iterator[str]:
    addresses: Sequence[str] = list(contents)
    for start in range(0, len(addresses), _BATCH):
        pieces = defaultdict[str, list[bytes]](list)
        for row in connection.execute(_STORED, {"addresses": addresses[start : start + _BATCH]}):
            if row.size == len(contents[row.digest]):
                pieces[row.digest].append(_inflated(row.deflated))
        yield from (at for at, stored in pieces.items() if b"".join(stored) == contents[at])


def _pieces(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while piece := file.read(CHUNK_BYTES):
        yield piece


def _deflated(piece: bytes) -> bytes:
    # Weights hardly shrink, and trying would be most of an upload's time.
    sample = piece[:8192]
    return zlib.compress(piece, 3 if len(zlib.compress(sample, 1)) < 0.8 * len(sample) else 0)


def _inflated(chunk: object) -> bytes:
    """Empty if it is missing or damaged, which the blob's checksum then shows."""
    with suppress(zlib.error):
        return zlib.decompress(chunk) if isinstance(chunk, bytes) else b""
    return b""


def _chunk(database: Database, address: str, position: int) -> object:
    which = chunks.c.digest == address, chunks.c.position == position
    return database.scalar(select(chunks.c.deflated).where(*which))


def _begin(connection: Connection, address: str) -> None:
    row = {"digest": address, "size": PARTIAL, "created_at": time.time()}
    connection.execute(upsert(connection, blobs).on_conflict_do_nothing(), row)


def _put_chunk(connection: Connection, address: str, position: int, deflated: bytes) -> None:
    insert = upsert(connection, chunks)
    mending = insert.on_conflict_do_update(
        index_elements=["digest", "position"], set_={"deflated": insert.excluded.deflated}
    )
    connection.execute(mending, {"digest": address, "position": position, "deflated": deflated})


def _complete(connection: Connection, address: str, length: int) -> None:
    stray = chunks.c.digest == address, chunks.c.position >= -(-length // CHUNK_BYTES)
    connection.execute(delete(chunks).where(*stray))
    connection.execute(update(blobs).where(blobs.c.digest == address).values(size=length))


def _disowned(database: Database, address: str) -> StoreError:
    """From now on the store says that it lacks the blob, so that a client sends it again."""
    with suppress(StoreError), database.writing() as connection:
        connection.execute(update(blobs).where(blobs.c.digest == address).values(size=PARTIAL))
    return damaged(address)


def damaged(address: str) -> StoreError:
    remedy = "Submit the run again, and upload its model again if it has one."
    return StoreError(DAMAGED, f"the blob {address} is missing or damaged", remedy)
