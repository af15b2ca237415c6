"""What a person reads about a model's plan."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence

from tilewright.cli.output.summary import (
    Report,
    Row,
    machine_rows,
    print_rows,
    shortened,
    size_rows,
    title_of,
    troubles,
)
from tilewright.cli.output.terminal import plain
from tilewright.hardware.units import counted
from tilewright.synthesis.results.headline import Headline, microseconds
from tilewright.synthesis.results.measured import part_us

_SLOWEST = 5


def print_model_summary(report: Report, last: Row) -> None:
    """`last` says where the results are."""
    print_rows(title_of(report), [*_speed(report), ("", ""), *_trust(report), last])


def share(fraction: float) -> str:
    """Rounded down, so that nearly all is not shown as all."""
    return f"{math.floor(fraction * 10_000) / 100:g}%"


def rounded_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    unit = ("bytes", "KiB", "MiB", "GiB")[power]
    return f"{count / 1024**power:,.1f} {unit}" if power else f"{count} {unit}"


def memory(figures: Report) -> str:
    peak, total, weights = (
        rounded_bytes(figures[f"{name}_bytes"]) for name in ("peak", "intermediate", "weight")
    )
    return f"{peak} at its peak, for {total} of intermediates; {weights} of weights"


def call_rows(report: Report) -> list[tuple[str, str]]:
    if not (call := report.get("call")):
        return []
    if "error" in call:
        return [("call", f"not timed, since {call['error']}")]
    text = f"the median of {counted(call['runs'], 'call')} on made-up inputs"
    if report["host_ops"]:
        text += f"; {call['host_us'] / call['time_us']:.0%} of it is host steps"
    return [("call", text + ("; the machine was busy" if call["busy"] else ""))]


def _speed(report: Report) -> list[Row]:
    rows: list[Row] = [*call_rows(report)]
    if kernels := report["kernels"]:
        rows += _kernels(kernels, report) + _comparisons(Headline.of(report), kernels)
    else:
        rows.append(("kernels", "none, so nothing was proved"))
    return [*rows, *size_rows(report), ("memory", memory(report["plan"])), *machine_rows(report)]


def _kernels(kernels: Sequence[Report], report: Report) -> list[Row]:
    time, timing = sum(part_us(k, report) for k in kernels), report["timing"]
    slowest = sorted(kernels, key=lambda kernel: -part_us(kernel, report))[:_SLOWEST]
    lines = [
        f"{part_us(k, report) / time:4.0%}  {k['name']}: "
        f"{k['count']} x {microseconds(k['time_us'])} {k.get('timing', timing)}"
        for k in slowest
    ]
    launched = f"{len(kernels):,} distinct, launched {counted(report['plan']['launches'], 'time')}"
    if Headline.of(report).is_call:
        launched += f": {microseconds(time)} in all, each measured alone"
    return [("kernels", launched), ("slowest", "\n".join(lines))]


def _comparisons(line: Headline, kernels: Sequence[Report]) -> list[Row]:
    """Each says what it compares: a whole call, or only the kernels."""
    ours = "the call" if line.is_call else "the plan"
    is_, takes = f"{ours} is", f"{ours} takes"
    if line.untimed:
        is_, takes = "the kernels alone are", "the kernels alone take"
    lacking = counted(sum(kernel["baseline_us"] is None for kernel in kernels), "kernel")
    baseline = f"none: that of {lacking} could not be built in the time"
    if line.baseline_us:
        baseline = f"{microseconds(line.baseline_us)} {line.baseline_timing}"
        baseline += " for this call with the kernels' baselines" * line.is_call
        baseline += f"; {is_} {line.speedup:.2f}x as fast"
        baseline += " in simulation" * (line.baseline_timing == "simulated" != line.timing)
    floor = f"{microseconds(line.floor_us or 0)} {line.floor_timing}"
    floor += f" from {line.floor_basis}" if line.floor_basis else ""
    return [("baseline", baseline), ("floor", f"{floor}; {takes} {line.over_floor:.2f}x this")]


def _trust(report: Report) -> list[Row]:
    line = Headline.of(report)
    rows: list[Row] = [("covered", f"{share(line.covered)} of the arithmetic is in proved kernels")]
    if hosted := Counter((op["op"], op["reason"]) for op in report["host_ops"]):
        lines = [f"{count} x {op}: {reason}" for (op, reason), count in hosted.most_common()]
        rows.append(("host", shortened(lines) + "\n(not in the times above)" * (not line.is_call)))
    if failed := report["float_gate"]["failed"]:
        rows.append(
            ("floats", plain(f"FAILED the test on hard inputs: {', '.join(failed)}", "bold red"))
        )
    if report["preconditions"]:
        rows.append(("assumes", plain(shortened(report["preconditions"]), "yellow")))
    return [*rows, ("search", _search(report, line)), *troubles(report["search"])]


def _search(report: Report, line: Headline) -> str:
    text = f"{counted(sum(k['searched'] for k in report['kernels']), 'kernel')} searched in full"
    if line.search_seconds is not None:
        text += f"; {line.search_seconds:.1f} s measured"
        text += ", when the cached kernels were found" * report["cached"]
    return text + ("; stopped by the budget" if report["search"]["stop"] == "budget" else "")
