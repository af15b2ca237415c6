"""What a person reads about a model's plan."""

from __future__ import annotations

import math
from collections import Counter

from rich.text import Text

from tilewright.cli.summary import (
    Report,
    Row,
    counted,
    machine_rows,
    print_rows,
    shortened,
    troubles,
)
from tilewright.cli.terminal import plain

_SLOWEST = 5


def print_model_summary(report: Report, last: Row) -> None:
    """`last` says where the results are."""
    title = Text.assemble(
        plain(report["function"], "bold"),
        plain(f" on {report['target']}: "),
        plain(report["verdict"], "bold green"),
        plain(f", {report['time_us']:,.1f} us {report['timing']}", "bold"),
        " (from the cache)" if report["cached"] else "",
    )
    print_rows(title, [*_speed(report), ("", ""), *_trust(report), last])


def share(fraction: float) -> str:
    """Rounded down, so that nearly all is not shown as all."""
    return f"{math.floor(fraction * 10_000) / 100:g}%"


def rounded_bytes(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, 3)
    return (
        f"{count / 1024**power:,.1f} {('KiB', 'MiB', 'GiB')[power - 1]}"
        if power
        else f"{count} bytes"
    )


def memory(figures: Report) -> str:
    peak, total, weights = (
        rounded_bytes(figures[f"{name}_bytes"]) for name in ("peak", "intermediate", "weight")
    )
    return f"{peak} at its peak, for {total} of intermediates; {weights} of weights"


def _speed(report: Report) -> list[Row]:
    time, timing, kernels = report["time_us"], report["timing"], report["kernels"]
    if not kernels:
        return [("kernels", "none"), ("memory", memory(report["plan"]))]
    slowest = sorted(kernels, key=lambda kernel: -kernel["time_us"] * kernel["count"])[:_SLOWEST]
    lines = [
        f"{k['count'] * k['time_us'] / time:4.0%}  {k['name']}: "
        f"{k['count']} x {k['time_us']:,.1f} us {timing}"
        for k in slowest
    ]
    baseline, floor = report["baseline_us"], report["floor_us"]
    return [
        (
            "kernels",
            f"{len(kernels):,} distinct, launched {counted(report['plan']['launches'], 'time')}",
        ),
        ("baseline", f"{baseline:,.1f} us {timing}; the plan is {baseline / time:.2f}x as fast"),
        ("floor", f"{floor:,.1f} us {timing}; the plan takes {time / floor:.2f}x this"),
        ("slowest", "\n".join(lines)),
        ("memory", memory(report["plan"])),
        *machine_rows(report),
    ]


def _trust(report: Report) -> list[Row]:
    rows: list[Row] = [
        ("covered", f"{share(report['covered'])} of the arithmetic is in proved kernels")
    ]
    if hosted := Counter((op["op"], op["reason"]) for op in report["host_ops"]):
        lines = [f"{count} x {op}: {reason}" for (op, reason), count in hosted.most_common()]
        rows.append(("host", shortened(lines) + "\n(not in the times above)"))
    if failed := report["float_gate"]["failed"]:
        rows.append(
            ("floats", plain(f"FAILED the test on hard inputs: {', '.join(failed)}", "bold red"))
        )
    if report["preconditions"]:
        rows.append(("assumes", plain(shortened(report["preconditions"]), "yellow")))
    search, searched = report["search"], sum(kernel["searched"] for kernel in report["kernels"])
    stop = "; stopped by the budget" if search["stop"] == "budget" else ""
    return [
        *rows,
        (
            "search",
            f"{counted(searched, 'kernel')} searched in full; {search['seconds']:.1f} s{stop}",
        ),
        *troubles(search),
    ]
