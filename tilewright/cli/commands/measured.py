"""What `cache measured` does."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path

from tilewright.cli.output.terminal import console, plain
from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import INSTALLED
from tilewright.program.errors import InputError, Place
from tilewright.server.settings import read_settings
from tilewright.server.store.cache.measured import Taken, take
from tilewright.server.store.database import Database
from tilewright.synthesis.results.headline import microseconds
from tilewright.synthesis.results.times import read_times

_AGAIN = "Optimize it again with this cache, and run the on_device.py that that writes."


def measured(file: Path, target_file: str | None, as_json: bool) -> bool:
    """Whether every winner is now measured."""
    times, place = read_times(str(file)), Place(str(file))
    target = _target(times.target, target_file, place)
    with Database(read_settings()) as database:
        taken = [take(database, kernel, target) for kernel in times.kernels]
    if all(one.outcome == "unknown" for one in taken):
        raise InputError("not_found", f"{taken[0].name[:100]!r}: {taken[0].reason}", _AGAIN, place)
    if as_json:
        print(json.dumps({"kernels": list(map(asdict, taken))}, indent=2))
    else:
        for line in (line for one in taken for line in _lines(one)):
            console().print(plain(line), soft_wrap=True)
        console().print(plain("Run `optimize --out` again for the kernels as they are now ranked."))
    return all(one.outcome == "measured" for one in taken)


def _target(name: str, file: str | None, place: Place) -> Target:
    target = load_target(file or name) if file or name in INSTALLED else None
    if target is None or target.name != name:
        cause = f"the times are for the target {name[:100]!r}"
        raise InputError("unknown_target", cause, "Give its file by --target.", place)
    if backend_of(target).script_writer is None:
        remedy = "Give the file that on_device.py wrote."
        raise InputError("bad_times", f"{name} takes no times from a device", remedy, place)
    return target


def _lines(taken: Taken) -> Iterator[str]:
    if taken.time_us:
        yield f"{taken.name}: {taken.first} is first, at {microseconds(taken.time_us)} measured"
    else:
        yield f"{taken.name}: {taken.outcome}, since {taken.reason}"
    for one in taken.dropped:
        yield f"  dropped {one['file']}, since {one['reason']}: {one['detail']}"
