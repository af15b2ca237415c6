"""A run's files as one ZIP archive, which is made while it is sent."""

from __future__ import annotations

import io
import re
import time
import zipfile
from collections.abc import Iterator

from tilewright.server.store import blobs
from tilewright.server.store.database import Database
from tilewright.server.store.runs import Run

MEDIA_TYPE = "application/zip"


class _Outbox(io.BytesIO):
    """It cannot seek, so `zipfile` never goes back to what has been sent."""

    def seek(self, *_: int) -> int:
        raise io.UnsupportedOperation

    def tell(self) -> int:
        raise io.UnsupportedOperation

    def taken(self) -> bytes:
        content = self.getvalue()
        super().seek(0)
        self.truncate(0)
        return content


def name_of(run: Run) -> str:
    """Safe in a header, and as the name of a file."""
    stem = re.sub(r"[^A-Za-z0-9_]+", "-", run.name or run.function)[:60].strip("-")
    return f"{stem or 'run'}-{run.id[:7]}.zip"


def zipped(database: Database, run: Run) -> Iterator[bytes]:
    """Holds one chunk of one file at a time. Known damage is raised before a reply has begun."""
    return _pieces(database, run, [_member(database, run, name) for name in run.files])


def _pieces(database: Database, run: Run, members: list[zipfile.ZipInfo]) -> Iterator[bytes]:
    outbox = _Outbox()
    with zipfile.ZipFile(outbox, "w") as archive:
        for member in members:
            with archive.open(member, "w") as file:
                for piece in blobs.stream(database, run.artifacts[member.filename]):
                    file.write(piece)
                    yield outbox.taken()
    yield outbox.taken()


def _member(database: Database, run: Run, name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name, time.gmtime(run.ended_at)[:6])
    member.file_size = blobs.required_size(database, run.artifacts[name])  # it decides on ZIP64
    member.external_attr = 0o644 << 16
    # Weights hardly shrink.
    member.compress_type = zipfile.ZIP_STORED if name.endswith(".bin") else zipfile.ZIP_DEFLATED
    return member
