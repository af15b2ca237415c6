"""A form that came back without a run, kept as a blob so that it has a URL.

A page that a POST drew could not be reloaded, or returned to with Back."""

from __future__ import annotations

import io
import json
import re
from dataclasses import asdict, dataclass

from pydantic import TypeAdapter

from tilewright.program.errors import Place
from tilewright.server.dashboard.form.draft import Draft
from tilewright.server.store import blobs
from tilewright.server.web.schemas import DIGEST
from tilewright.server.web.service import Service

_MOST_SOURCES = 16  # two texts, in which JSON spells a character with up to six


@dataclass(frozen=True)
class Refusal:
    status: int
    cause: str
    remedy: str = ""
    place: Place | None = None


@dataclass(frozen=True)
class Form:
    draft: Draft
    refusal: Refusal | None = None
    note: str = ""


_FORM = TypeAdapter(Form)


def save(form: Form, service: Service) -> str:
    return service.upload(io.BytesIO(json.dumps(asdict(form)).encode()))


def load(address: str, service: Service) -> Form | None:
    if not re.fullmatch(DIGEST, address):
        return None
    with service.database.reading() as connection:
        size = blobs.size(connection, address)
    if size is None or size > _MOST_SOURCES * service.settings.max_source_bytes:
        return None
    try:
        return _FORM.validate_python(json.loads(blobs.get(service.database, address)))
    except (ValueError, RecursionError):  # some other blob, or a damaged one
        return None
