"""A trace as columns for each engine, which a browser reads far sooner than its events."""

from __future__ import annotations

from collections import defaultdict
from functools import lru_cache
from operator import itemgetter
from typing import Any

from pydantic_core import from_json, to_json  # quicker than `json` on so many numbers

from tilewright.server.store import blobs
from tilewright.server.store.database import Database


@lru_cache(maxsize=8)
def lanes_of(database: Database, trace: str) -> bytes:
    """`trace` is a blob. Each lane's slices are in order of their start."""
    events = from_json(blobs.get(database, trace))["traceEvents"]
    slices, names = defaultdict(list), {}
    for event in events:
        if event["ph"] == "X":
            slices[event["tid"]].append(event)
        elif event["name"] == "thread_name":
            names[event["tid"]] = event["args"]["name"]
    return to_json([_lane(name, slices[track]) for track, name in names.items()])


def _lane(name: str, slices: list[Any]) -> dict[str, Any]:
    slices.sort(key=itemgetter("ts"))
    instructions: dict[str, int] = {}
    return {
        "name": name,
        "starts": [one["ts"] for one in slices],
        "lengths": [one["dur"] for one in slices],
        "which": [instructions.setdefault(one["name"], len(instructions)) for one in slices],
        "instructions": list(instructions),
    }
