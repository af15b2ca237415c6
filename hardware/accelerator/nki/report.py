"""What the simulator found out about a recorded kernel, by engine and by source line."""

from __future__ import annotations

import linecache
from collections import Counter, defaultdict
from dataclasses import replace
from typing import Any

from tilewright.hardware.accelerator.nki.recorder import Form
from tilewright.hardware.accelerator.nki.recording import Recording
from tilewright.hardware.accelerator.nki.source_lines import place_of
from tilewright.hardware.accelerator.nki.tiles import Site
from tilewright.hardware.accelerator.simulator.cost import traffic
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.profile import Profile, perfetto_trace

MOST_EVENTS = 200_000  # in a trace


def warnings_of(recording: Recording) -> list[str]:
    warnings = [f"{place_of(site)}: {text}" for text, site in recording.recorder.warnings.items()]
    for name, peak in recording.demands.items():
        memory = recording.target.memories[name]
        if peak.bytes > memory.bytes:
            spills = "the time has spills, which the compiler may choose better or avoid"
            if recording.peaks[name].bytes > memory.bytes:
                spills = "the time leaves out the compiler's spills"
            warnings.append(f"{place_of(peak.site)}: {peak.described(memory)}; {spills}")
    for site, operand in recording.unwritten():
        warnings.append(f"{place_of(site)}: {operand} is read, but nothing has written it")
    return warnings


def report_of(recording: Recording, profile: Profile) -> dict[str, Any]:
    target, time = recording.target, profile.time_us
    counts = Counter(issued.form for issued in recording.issued)
    lines = _lines(recording, profile, counts)
    moved = Counter[str]()
    for form, count in counts.items():
        moved.update({key: count * size for key, size in traffic(form.call, target, {}).items()})
    return {
        "function": recording.name,
        "target": target.name,
        "timing": target.timing,
        "time_us": time,
        "launch_us": target.launch_us,
        "instructions": profile.instructions,
        "busiest_engine": max(profile.busy_us, key=profile.busy_us.__getitem__),
        "engines": {n: {"busy_us": us, "share": us / time} for n, us in profile.busy_us.items()},
        "bytes_moved": {"read": moved["read"], "written": moved["written"]},
        "memory": {name: peak.bytes for name, peak in recording.peaks.items()},
        "bottleneck": _bottleneck(lines, target, time),
        "lines": lines,
    }


def trace_of(recording: Recording, profile: Profile) -> str:
    forms = recording.forms.values()
    labels = {form: f"{_name(form)}, line {form.site.line}" for form in forms}
    events = profile.events[:MOST_EVENTS]
    named = tuple(e._replace(instruction=labels[recording.forms[e.call]]) for e in events if e.call)
    return perfetto_trace(replace(profile, events=named), recording.target)


def _lines(recording: Recording, profile: Profile, counts: Counter[Form]) -> list[dict[str, Any]]:
    """One entry for each instruction of each line, the busiest first."""
    busy: defaultdict[Form, float] = defaultdict(float)
    for event in profile.events:
        if event.call:
            busy[recording.forms[event.call]] += event.length_us
    entries: dict[object, dict[str, Any]] = {}
    for form, count in counts.items():
        engine = recording.target.instructions[form.call.instruction].engine.name
        about = {**form.site._asdict(), "instruction": _name(form), "engine": engine}
        text = "spill: " * form.spill + _statement(form.site)
        blank = {"text": text, "count": 0, "bytes": 0, "busy_us": 0}
        entry = entries.setdefault(tuple(about.values()), about | blank)
        entry["count"] += count
        entry["bytes"] += count * traffic(form.call, recording.target, {}).total()
        entry["busy_us"] += busy[form]
        entry["share"] = entry["busy_us"] / profile.time_us
    return sorted(entries.values(), key=lambda entry: -entry["busy_us"])


def _name(form: Form) -> str:
    return "spill" if form.spill else form.function


def _statement(site: Site) -> str:
    """A line, with those that continue it."""
    text = ""
    for line in range(site.line, site.line + 10):
        text += " " + linecache.getline(site.file, line).partition("#")[0].strip()
        if text.count("(") <= text.count(")"):
            break
    return text.strip().replace("( ", "(")


def _bottleneck(
    lines: list[dict[str, Any]], target: AcceleratorTarget, time: float
) -> dict[str, Any] | None:
    """The engine whose work, or whose rate of issue, takes longest, and its heaviest line."""
    limits = []
    for name, engine in target.engines.items():
        own = [line for line in lines if line["engine"] == name]
        gap_us = engine.issue / engine.ghz / 1e3
        for cause, key, unit in (("work", "busy_us", 1.0), ("issue", "count", gap_us)) * bool(own):
            heaviest = max(own, key=lambda line: line[key])
            share = unit * sum(line[key] for line in own) / time
            where = {part: heaviest[part] for part in ("file", "line", "text")}
            limits.append({"engine": name, "cause": cause, "share": share, **where})
    return max(limits, key=lambda limit: limit["share"], default=None)
