"""What `profile` does, and the summary that a person reads."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from rich.text import Text

from tilewright.api.folder import CHECKSUMS, check_folder, explained, write_folder
from tilewright.api.request import Request
from tilewright.api.verifier import named_function
from tilewright.cli.commands.optimize import watched_job
from tilewright.cli.options import read_sizes, read_types
from tilewright.cli.output.summary import Report, Row, engine_shares, print_rows, timed
from tilewright.cli.output.terminal import plain, print_warning
from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.handwritten import Profiled, read_input
from tilewright.hardware.target import Target
from tilewright.hardware.units import counted, in_bytes
from tilewright.program.errors import InputError
from tilewright.program.ir.operators import TensorType
from tilewright.program.ir.ranges import dims_in, require_fixed
from tilewright.program.ir.ranges import read_sizes as read_ranges
from tilewright.synthesis.driver.compile import PROOFS, REPORT, TRACE, Job
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.results.measured import before_measuring

_MOST_LINES = 8
_BOUND = 0.5  # an engine that is busy for a smaller share of the time is not what holds it up


class Against(NamedTuple):
    """`--against`, and the flags that are about its program."""

    program: str | None
    dims: Sequence[str]
    budget: float | None
    cache: bool


def profile(
    file: Path,
    function: str | None,
    words: Sequence[str],
    target: str,
    against: Against,
    out: Path | None,
    as_json: bool,
) -> bool:
    """False if the kernel's values differ from the program's."""
    texts = read_types(words)
    inputs, chip = {name: read_input(name, t) for name, t in texts.items()}, load_target(target)
    if out:
        _check_folder(out)
    request, job = _job(against, inputs, target) or (None, None)
    profiled = backend_of(chip).profile_source(
        str(file), function, inputs, job.program if job else None
    )
    report = profiled.report
    for warning in report["warnings"]:
        print_warning(warning)
    if request and job:
        report["against"] |= _optimized(request, job)
    if out is None and not as_json:
        out = Path("out", f"{report['function']}.profile")
    if out:
        _save(profiled, out)
    if as_json:
        print(json.dumps(report, indent=2))
    else:
        _print_summary(report, chip, ("files", f"{out}{os.sep}{TRACE} for Perfetto, with {REPORT}"))
    return not job or report["against"]["matches"]


def _job(against: Against, inputs: Mapping[str, object], target: str) -> tuple[Request, Job] | None:
    """The program takes the kernel's types, if its arguments have the same names."""
    if against.program is None:
        if against.dims:
            cause = "--dim sets a size of the program that --against names"
            raise InputError("bad_argument", cause, "Give a kernel's sizes with --input.")
        return None
    file, function = named_function(against.program)
    types = {name: str(given) for name, given in inputs.items() if isinstance(given, TensorType)}
    sizes, policy = read_sizes(against.dims), Policy.of({"budget": against.budget})
    require_fixed(dims_in(read_ranges(sizes)), "`profile`")
    request = Request(file, sizes, types, function, (), target, policy, against.cache)
    try:
        return request, request.job()
    except InputError as error:
        if error.code != "unknown_input":
            raise
    return request, replace(request, inputs={}).job()


def _optimized(request: Request, job: Job) -> dict[str, float | None]:
    """A program that Tilewright has no kernel for can still test a hand-written one."""
    try:
        winner = watched_job(request, job).report
    except InputError as error:
        if error.code != "unsupported_on_target":
            raise
        print_warning(f"Tilewright has no kernel of its own to compare the time: {error.cause}")
        return {"time_us": None, "floor_us": None}
    return {"time_us": before_measuring(winner)["time_us"], "floor_us": winner["floor_us"]}


def _check_folder(folder: Path) -> None:
    with explained(folder):
        check_folder(folder, (REPORT, TRACE))
        if (folder / CHECKSUMS).exists() and (folder / PROOFS).exists():
            cause = f"{folder} holds an optimized kernel, which would be lost"
            raise InputError("would_overwrite", cause, "Choose another folder.")


def _save(profiled: Profiled, folder: Path) -> None:
    _check_folder(folder)
    texts = {REPORT: json.dumps(profiled.report, indent=2) + "\n", TRACE: profiled.trace}
    write_folder(folder, {name: text.encode() for name, text in texts.items()})


def _print_summary(report: Report, target: Target, last: Row) -> None:
    title = Text.assemble(
        plain(report["function"], "bold"),
        plain(f" on {report['target']}: "),
        plain(timed(report["time_us"], report), "bold"),
        f", {counted(report['instructions'], 'instruction')}",
    )
    moved, memories = report["bytes_moved"], target.memories
    peaks = [f"{n} {b:,} of {memories[n].bytes:,}" for n, b in report["memory"].items()]
    rows: list[Row] = [
        ("busiest", engine_shares(report)),
        ("moved", f"{in_bytes(moved['read'])} read, {in_bytes(moved['written'])} written"),
        ("peak memory", f"{', '.join(peaks)} bytes in a partition" if peaks else "none"),
        ("bottleneck", _bottleneck(report)),
        ("", ""),
        *_lines(report),
        ("", ""),
    ]
    print_rows(title, [*rows, *_against(report), last])


def _bottleneck(report: Report) -> str:
    limit, launch = report["bottleneck"], report["launch_us"] / report["time_us"]
    if limit is None:
        return "none: the kernel has no instructions"
    what = {"work": "{} engine", "issue": "rate at which {} instructions start"}[limit["cause"]]
    text = f"the {what.format(limit['engine'])}, {limit['share']:.0%} of the time, "
    text += f"most of all for {Path(limit['file']).name}:{limit['line']}"
    if limit["share"] >= _BOUND:
        return text
    if launch >= _BOUND:
        return f"the launch, {launch:.0%} of the time; then {text}"
    return f"instructions wait for each other or for memory; then {text}"


def _lines(report: Report) -> list[Row]:
    def row(line: Mapping[str, Any]) -> Row:
        figures = f"{line['share']:4.0%} {line['engine']:6} {line['count']:>9,}x  "
        return f"line {line['line']}", figures + line["text"][:58]

    lines = report["lines"]
    more = [("", f"... {len(lines) - _MOST_LINES:,} more in {REPORT}")] * (len(lines) > _MOST_LINES)
    return [*map(row, lines[:_MOST_LINES]), *more]


def _against(report: Report) -> list[Row]:
    if (against := report.get("against")) is None:
        return []
    error = "not finite in the same places"
    if against["error"] is not None:
        error = f"error {against['error']:.1e}, allowed {against['tolerance']:.1e}"
    verdict, style = ("match", "green") if against["matches"] else ("DIFFER from", "bold red")
    values = f"{verdict} {against['program']} on random inputs: {error} (a test, not a proof)"
    if against["out_of_range"]:
        values += f"\n{', '.join(against['out_of_range'])} left the range in which it is accurate"
    if against["time_us"] is None:
        return [("values", plain(values, style))]
    ratio = report["time_us"] / against["time_us"]
    optimized = f"{timed(against['time_us'], report)}; this kernel takes {ratio:.2f}x that"
    return [("values", plain(values, style)), ("optimized", optimized)]
