"""Reads an uploaded model in a child process, so that a bad one is refused at submission."""

from __future__ import annotations

import json
from collections.abc import Callable

from tilewright.program.errors import InputError, Place
from tilewright.server.models.upload import UploadedModel
from tilewright.server.settings import Settings
from tilewright.server.store.database import Database, StoreError
from tilewright.server.workers.process import Crashed, Stopped, ask_child, assigned, memory_cap


def inspect_apart(upload: UploadedModel, settings: Settings, stopping: Callable[[], bool]) -> None:
    """Raises what reading it raises. One that takes too long to read is left to its run."""
    assignment, place = {"upload": upload.to_json()}, Place(upload.filename)
    try:
        reply = ask_child(__name__, assignment, settings, settings.max_reading_seconds, stopping)
    except Stopped:
        return
    except Crashed:
        limit = f"{settings.max_memory_bytes} bytes (TILEWRIGHT_MAX_MEMORY_BYTES)"
        cause = f"reading the model crashed, or needed more than the limit of {limit}"
        remedy = "Check the file, or save its weights as external data."
        raise InputError("unreadable_model", cause, remedy, place) from None
    if "outage" in reply:
        raise StoreError(*reply["outage"])
    if "refused" in reply:
        code, cause, remedy = reply["refused"]
        raise InputError(code, cause, remedy, place)


def main() -> None:
    assignment, settings = assigned()
    try:
        with Database(settings) as database, memory_cap(settings.max_memory_bytes):
            UploadedModel.from_json(assignment["upload"]).read(database, settings.limits)
    except InputError as error:
        kind = "outage" if isinstance(error, StoreError) else "refused"
        print(json.dumps({kind: [error.code, error.cause, error.remedy]}))
    else:
        print("{}")


if __name__ == "__main__":
    main()
