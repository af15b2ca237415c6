"""What the `cache` commands do."""

from __future__ import annotations

import gzip
import json
import math
import os
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import asdict
from pathlib import Path

from tilewright.api.folder import explained
from tilewright.cli.summary import counted, in_bytes, print_rows
from tilewright.cli.terminal import console, plain
from tilewright.hardware.target_file import installed_targets, load_target
from tilewright.program.errors import InputError
from tilewright.server import shipping
from tilewright.server.settings import read_settings
from tilewright.server.store import listing, retention
from tilewright.server.store.database import Database


def stats(as_json: bool) -> None:
    with Database(read_settings()) as database:
        cache, runs = listing.count_cache(database), listing.count_runs(database)
        verdicts, (blobs, size) = listing.count_verdicts(database), listing.count_blobs(database)
    if as_json:
        rest = {"verdicts": verdicts, "runs": runs, "blobs": blobs, "bytes": size}
        print(json.dumps(asdict(cache) | rest, indent=2))
        return
    rows = [
        ("winners", _parts(cache.targets)),
        ("outdated", f"{cache.outdated:,} of them, from other versions of the optimizer"),
        ("hits", f"{cache.hits:,}"),
        ("verdicts", f"{verdicts:,}"),
        ("runs", _parts({status.value: count for status, count in runs.items()})),
        ("blobs", f"{blobs:,}, of {in_bytes(size)} before compression"),
    ]
    print_rows(
        plain("The cache", "bold"), [r for r in rows if cache.outdated or r[0] != "outdated"]
    )


def export(file: Path, target: str | None, as_json: bool) -> None:
    with explained(file):
        if os.path.lexists(file) and not shipping.is_export(file):
            cause = f"{file} would be lost: it is no export of a cache"
            raise InputError("would_overwrite", cause, "Move it away, or choose another name.")
        with Database(read_settings()) as database:
            entries = shipping.exportable(database, target)
            _write_whole(file, shipping.lines_of(database, entries))
    said = f"Exported {counted(len(entries), 'winner')} to {file}."
    _tell({"file": str(file), "winners": len(entries)}, said, as_json)


def import_(file: Path, target_files: Sequence[str], as_json: bool) -> bool:
    """Whether no winner was refused."""
    targets = {t.name: t for t in map(load_target, [*installed_targets(), *target_files])}
    settings, arrivals, stderr = read_settings(), [], console(stderr=True)
    with Database(settings) as database:
        for arrival in shipping.import_file(database, file, targets, settings.limits):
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
    retained = now - settings.retention_days * retention.DAY if settings.retention_days else 0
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
    said = ", ".join(counted(count, name[:-1]) for name, count in deleted.items())
    _tell(deleted, f"Deleted {said}.", as_json)


def _write_whole(file: Path, lines: Iterable[bytes]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    draft = file.with_name(f".tilewright-{uuid.uuid4().hex}")
    try:
        with draft.open("wb") as raw:
            packed = file.suffix.lower() == ".gz"
            with gzip.GzipFile("", "wb", 6, raw, mtime=0) if packed else nullcontext(raw) as stream:
                stream.writelines(lines)
        draft.replace(file)
    finally:
        draft.unlink(missing_ok=True)


def _parts(counts: Mapping[str, int]) -> str:
    parts = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f"{sum(counts.values()):,}" + (f" ({parts})" if parts else "")


def _tell(facts: Mapping[str, object], sentence: str, as_json: bool) -> None:
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        console().print(plain(sentence), soft_wrap=True)
