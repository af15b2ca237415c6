"""Reads an uploaded model in a child process, so that a bad one is refused at submission."""

from __future__ import annotations

from collections.abc import Callable

from tilewright.program.errors import InputError, Place
from tilewright.server.settings import Settings
from tilewright.server.store.database import Database
from tilewright.server.store.uploaded_model import UploadedModel
from tilewright.synthesis.driver.cache import StoreError
from tilewright.synthesis.driver.children import (
    Crashed,
    Stopped,
    ask_child,
    memory_cap,
    reply,
    requests,
)


def inspect_apart(upload: UploadedModel, settings: Settings, stopping: Callable[[], bool]) -> None:
    """Raises what reading it raises. One that takes too long to read is left to its run."""
    request, place = (upload, settings.without_secrets()), Place(upload.filename)
    niceness, seconds = settings.search_niceness, settings.max_reading_seconds
    try:
        ask_child(__name__, request, niceness, seconds, stopping)
    except Stopped:
        return
    except StoreError:
        raise
    except InputError as error:
        raise error.at(place) from None
    except Crashed:
        limit = f"{settings.max_memory_bytes} bytes (TILEWRIGHT_MAX_MEMORY_BYTES)"
        cause = f"reading the model crashed, or needed more than the limit of {limit}"
        remedy = "Check the file, or save its weights as external data."
        raise InputError("unreadable_model", cause, remedy, place) from None


def _read(upload: UploadedModel, settings: Settings) -> dict[str, object]:
    with Database(settings) as database, memory_cap(settings.max_memory_bytes):
        upload.read(database, settings.limits)
    return {}


if __name__ == "__main__":
    reply(_read, *next(requests()))
