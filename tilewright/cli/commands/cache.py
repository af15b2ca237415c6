"""What the `cache` commands do."""

from __future__ import annotations

import gzip
import json
import math
import os
import re
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

from tilewright.api.folder import explained, replacing
from tilewright.cli.output.summary import print_rows
from tilewright.cli.output.terminal import console, plain
from tilewright.hardware.backend import load_target
from tilewright.hardware.target_file import INSTALLED
from tilewright.hardware.units import counted, in_bytes
from tilewright.program.errors import InputError
from tilewright.server.settings import read_settings
from tilewright.server.store import batches, blobs, deletion, listing, retention, runs
from tilewright.server.store.cache import export as exports
from tilewright.server.store.database import Database
from tilewright.synthesis.driver.cache import StoreError

_DELETERS = {
    "run": deletion.delete_run,
    "batch": deletion.delete_batch,
    "blob": deletion.delete_blob,
}


def stats(as_json: bool) -> None:
    with Database(read_settings()) as database:
        cache, statuses = listing.count_cache(database), listing.count_runs(database)
        verdicts, (count, size) = listing.count_verdicts(database), listing.count_blobs(database)
        space = {"used_bytes": database.used_bytes(), "limit_bytes": database.most_bytes}
    if as_json:
        rest = {"verdicts": verdicts, "runs": statuses, "blobs": count, "bytes": size}
        print(json.dumps(asdict(cache) | rest | space, indent=2))
        return
    rows = [
        ("winners", _parts(cache.targets)),
        ("outdated", f"{cache.outdated:,} of them, from other versions of the optimizer"),
        ("hits", f"{cache.hits:,}"),
        ("verdicts", f"{verdicts:,}"),
        ("runs", _parts({status.value: n for status, n in statuses.items()})),
        ("blobs", f"{count:,}, of {in_bytes(size)} before compression"),
        ("size", " of at most ".join(map(in_bytes, space.values()))),
    ]
    print_rows(
        plain("The cache", "bold"), [r for r in rows if cache.outdated or r[0] != "outdated"]
    )


def export(file: Path, target: str | None, as_json: bool) -> None:
    with explained(file):
        if os.path.lexists(file) and not exports.is_export(file):
            cause = f"{file} would be lost: it is no export of a cache"
            raise InputError("would_overwrite", cause, "Move it away, or choose another name.")
        with Database(read_settings()) as database:
            entries, damaged = exports.exportable(database, target)
            with replacing(file) as raw:
                packed = file.suffix.lower() == ".gz"
                with gzip.GzipFile("", "wb", 6, raw, mtime=0) if packed else raw as stream:
                    stream.writelines(exports.lines_of(database, entries))
    left_out = [entry.title or entry.key for entry in damaged]
    for title in left_out:
        line = f"Left out {title}: it was damaged, and is dropped. Optimize its program again."
        console(stderr=True).print(plain(line, "red"), soft_wrap=True)
    said = f"Exported {counted(len(entries), 'winner')} to {file}."
    _tell({"file": str(file), "winners": len(entries), "damaged": left_out}, said, as_json)


def import_(file: Path, target_files: Sequence[str], as_json: bool) -> bool:
    """Whether no winner was refused."""
    targets = {t.name: t for t in map(load_target, [*INSTALLED, *target_files])}
    settings, arrivals, stderr = read_settings(), [], console(stderr=True)
    with Database(settings) as database:
        for arrival in exports.import_file(database, file, targets, settings.limits):
            arrivals.append(arrival)
            why = f": {arrival.reason}" if arrival.reason else ""
            line = f"{file}:{arrival.line}: {arrival.outcome} {arrival.title}{why}"
            stderr.print(plain(line, "red" if why else ""), soft_wrap=True)
    imported, present = (sum(a.outcome == o for a in arrivals) for o in ("imported", "present"))
    refused = [{"line": a.line, "title": a.title, "reason": a.reason} for a in arrivals if a.reason]
    said = f"Proved and imported {counted(imported, 'winner')}; {present:,} present already, "
    said += f"{len(refused):,} refused."
    _tell({"imported": imported, "present": present, "refused": refused}, said, as_json)
    return not refused


def prune(older_than: float | None, everything: bool, compact: bool, as_json: bool) -> None:
    if older_than is not None and (everything or not 0 <= older_than < math.inf):
        remedy = "Give a number of days, 0 or more, or else --all."
        raise InputError("bad_argument", f"--older-than cannot be {older_than:g} here", remedy)
    settings, now = read_settings(), time.time()
    days = 0 if everything else older_than
    unused_since = None if days is None else now - days * retention.DAY
    retained = retention.horizon(settings.retention_days)
    before = retained if unused_since is None else unused_since
    with Database(settings) as database:
        deleted = {
            "runs": retention.delete_runs(database, before),
            "winners": retention.delete_winners(database, unused_since),
            "verdicts": retention.delete_verdicts(database, everything),
            "blobs": retention.delete_blobs(database, before),
        }
        if compact:
            database.compact()
        elif database.should_compact():
            with suppress(StoreError):  # without room for a copy, the space is still reused
                database.compact()
    said = ", ".join(counted(count, name[:-1]) for name, count in deleted.items())
    _tell(deleted, f"Deleted {said}.", as_json)


def delete(name: str, server: str | None, as_json: bool) -> None:
    if not re.fullmatch("([0-9a-f]{32}){1,2}", name):
        remedy = "Give a whole id, of 32 digits, or a digest, of 64."
        raise InputError("bad_argument", f"{name[:100]!r} is no id", remedy)
    kind = _delete_there(name, server) if server else _delete_here(name)
    if kind is None:
        raise InputError("not_found", f"there is no run, batch or blob {name}", "Check the id.")
    _tell({"deleted": kind, "id": name}, f"Deleted the {kind} {name}.", as_json)


def _delete_here(name: str) -> str | None:
    with Database(read_settings()) as database:
        finders = {"run": runs.get, "batch": batches.get, "blob": blobs.is_known}
        kind = next((kind for kind, find in finders.items() if find(database, name)), None)
        if kind:
            _DELETERS[kind](database, name)
        return kind


def _delete_there(name: str, server: str) -> str | None:
    from tilewright.api.client.client import Client
    from tilewright.api.client.http import ServiceError

    with Client(server) as client:
        deleters = {"run": client.delete, "batch": client.delete_batch, "blob": client.delete_blob}
        for kind, delete_it in deleters.items():
            try:
                delete_it(name)
                return kind
            except ServiceError as error:
                if error.code != f"{kind}_not_found":
                    raise
    return None


def _parts(counts: Mapping[str, int]) -> str:
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f"{sum(counts.values()):,}" + (f" ({parts})" if parts else "")


def _tell(facts: Mapping[str, object], sentence: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        console().print(plain(sentence), soft_wrap=True)
