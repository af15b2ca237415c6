"""A batch's table, as JSON and as CSV."""

from __future__ import annotations

import csv
import io
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from tilewright.synthesis.results.headline import Headline

VERSION = 1
AS_JSON, AS_CSV = "batch.json", "batch.csv"
_OF_HEADLINE = (
    *("verdict", "timing", "time_us", "baseline_us", "floor_us", "speedup", "covered"),
    *("search_seconds", "untimed", "baseline_timing", "floor_timing"),
)


@dataclass(frozen=True)
class Row:
    """`status` is that of a run. The figures are there once it has succeeded."""

    name: str
    status: str = "queued"
    verdict: str | None = None
    timing: str | None = None
    time_us: float | None = None
    baseline_us: float | None = None
    floor_us: float | None = None
    speedup: float | None = None
    covered: float | None = None
    kernels: int | None = None
    host_ops: int | None = None
    cached: bool | None = None
    search_seconds: float | None = None
    error_code: str | None = None
    error: str | None = None
    untimed: str | None = None
    baseline_timing: str | None = None
    floor_timing: str | None = None

    @staticmethod
    def succeeded(name: str, report: Mapping[str, Any]) -> Row:
        """From the report of a model or of a program."""
        line = Headline.of(report)
        return Row(
            name,
            "succeeded",
            **{column: getattr(line, column) for column in _OF_HEADLINE},
            kernels=len(report["kernels"]) if "kernels" in report else 1,
            host_ops=len(report.get("host_ops", ())),
            cached=report["cached"],
        )

    @staticmethod
    def failed(name: str, code: str, error: str) -> Row:
        return Row(name, "failed", error_code=code, error=error)


def table_json(rows: Sequence[Row], target: str) -> dict[str, Any]:
    counts = {s: sum(row.status == s for row in rows) for s in ("succeeded", "failed")}
    return {
        "version": VERSION,
        "target": target,
        **counts,
        "rows": [dict(vars(row)) for row in rows],
    }


def table_csv(rows: Sequence[Row]) -> bytes:
    """With a byte order mark, without which Excel does not read it as UTF-8."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(column.name for column in fields(Row))
    writer.writerows(map(_cell, vars(row).values()) for row in rows)
    return text.getvalue().encode("utf-8-sig", "backslashreplace")


def table_files(rows: Sequence[Row], target: str) -> dict[str, bytes]:
    as_json = json.dumps(table_json(rows, target), indent=2) + "\n"
    return {AS_JSON: as_json.encode(), AS_CSV: table_csv(rows)}


def _cell(value: object) -> object:
    """A spreadsheet runs `=1+1`, and reads `007`, `1-2`, `mar-1` and `true` as other than text.
    An apostrophe in front keeps each as it is."""
    if not isinstance(value, str):
        return value
    word = "".join(c for c in value if c.isalpha()).lower()
    month = any(c.isdigit() for c in value) and len(word) > 2 and _is_month(word)
    return (
        value if value[:1].isalpha() and not (month or word in ("true", "false")) else f"'{value}"
    )


def _is_month(word: str) -> bool:
    months = "january february march april may june july august september october november december"
    return any(month.startswith(word) for month in months.split())
