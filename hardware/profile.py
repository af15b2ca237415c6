"""A kernel's times, and their timeline in the Trace Event format, which Perfetto opens."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from tilewright.hardware.ir.kernel import Call
from tilewright.hardware.target import Target

FULL_DETAIL = 30_000  # instructions, about, that a timeline shows one by one


class Event(NamedTuple):
    engine: str
    instruction: str
    start_us: float
    length_us: float
    call: Call | None  # none if it was measured


@dataclass(frozen=True)
class Profile:
    """Simulated or measured times. `events` leaves out the iterations that were extrapolated."""

    time_us: float
    busy_us: dict[str, float]
    instructions: int
    events: tuple[Event, ...]


def perfetto_trace(profile: Profile, target: Target) -> str:
    tracks = {engine: number for number, engine in enumerate(profile.busy_us, start=1)}
    events = [_name("process_name", 0, f"{target.name} ({target.timing})")]
    events += [_name("thread_name", track, engine) for engine, track in tracks.items()]
    events += [
        {
            "name": event.instruction,
            "ph": "X",
            "pid": 1,
            "tid": tracks[event.engine],
            "ts": round(event.start_us, 4),
            "dur": round(event.length_us, 4),
        }
        for event in profile.events
    ]
    about = {"timing": target.timing, "instructions": profile.instructions}
    return json.dumps({"traceEvents": events, "otherData": about}, separators=(",", ":"))


def _name(kind: str, track: int, name: str) -> dict[str, Any]:
    return {"name": kind, "ph": "M", "pid": 1, "tid": track, "args": {"name": name}}
