"""What `batch` does: progress on stderr, the table on stdout, and files as each entry ends."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from rich.table import Table

from tilewright.api.batch.entries import LocalBatch, batch_name, read_batch, tabulated
from tilewright.api.models import local_pool
from tilewright.api.request import Request
from tilewright.cli.output.model_summary import share
from tilewright.cli.output.summary import verdict_text
from tilewright.cli.output.terminal import console, plain, print_page
from tilewright.hardware.backend import load_target
from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.synthesis.context.statistics import Progress
from tilewright.synthesis.driver.batch import Entry, run_batch
from tilewright.synthesis.driver.batch_table import AS_CSV, AS_JSON, Row, table_json
from tilewright.synthesis.results.headline import time_digits

_SECONDS_BETWEEN_LINES = 5
_ABSENT = "-"


def batch(
    request: Request, out: Path | None, processes: int | None, server: str | None, as_json: bool
) -> bool:
    """Whether every entry succeeded. The request's file is the folder or manifest."""
    target, policy, cache = os.fspath(request.target), request.policy, request.cache
    if out is None and not as_json:
        out = Path("out", batch_name(request.file))
    if server is not None and processes:
        cause = "--workers counts searches on this machine, and --server does them on another"
        raise InputError("bad_argument", cause, "Leave out one of them.")
    read = read_batch(request.file, request.dims, out)
    if server is None:
        with local_pool(target, cache, processes, policy.threads) as pool:
            chip = pool.target
            rows = _watched(read, chip, partial(run_batch, read.entries, policy, pool))
    else:
        from tilewright.api.client.batches import run_remotely  # a local batch needs no HTTP
        from tilewright.api.client.http import Channel
        from tilewright.api.client.remote import run_fields

        shared, chip = run_fields(target, policy, cache), load_target(target)
        with closing(Channel(server, on_submit=print_page)) as channel:
            rows = _watched(read, chip, partial(run_remotely, channel, read, shared))
    if as_json:
        print(json.dumps(table_json(rows, chip.name), indent=2))
    else:
        print_table(rows, chip.timing)
        console().print(plain(f"\nfiles: {out}, with {AS_CSV} and {AS_JSON}"), soft_wrap=True)
    return all(row.status == "succeeded" for row in rows)


def print_table(rows: Sequence[Row], timing: str) -> None:
    table, stdout = Table(box=None, header_style="cyan", pad_edge=False), console()
    table.add_column("name", overflow="fold")
    table.add_column("verdict")
    for heading in (f"us {timing}", "x baseline", "covered", "kernels", "host ops", "search (s)"):
        table.add_column(heading, justify="right")
    for row in rows:
        verdict = verdict_text(row.verdict) if row.verdict else plain(row.status, "red")
        table.add_row(plain(row.name), verdict, *_figures(row, timing))
    stdout.print(table)
    for row in (row for row in rows if row.error):
        stdout.print(plain(f"\n{row.name}: ", "bold red") + plain(row.error), soft_wrap=True)


def _figures(row: Row, timing: str) -> list[str]:
    if row.covered is None:
        return []
    time = _ABSENT if row.time_us is None else time_digits(row.time_us)
    time += f" {row.timing}" * (row.timing != timing)
    speedup = _ABSENT if row.speedup is None else f"{row.speedup:.2f}"
    seconds = _ABSENT if row.search_seconds is None else f"{row.search_seconds:.1f}"
    differs = {row.timing, row.baseline_timing} != {timing}
    return [
        time + (f" without {row.untimed}" if row.time_us and row.untimed else ""),
        speedup + (f" {row.baseline_timing}" if row.speedup and differs else ""),
        share(row.covered),
        str(row.kernels),
        str(row.host_ops),
        seconds + (", cached" if row.cached else ""),
    ]


def _watched(
    read: LocalBatch,
    target: Target,
    run: Callable[[Callable[[Entry, Progress], None]], Iterable[tuple[int, Row]]],
) -> list[Row]:
    stderr, shown = console(stderr=True), dict[str, float]()

    def progress(entry: Entry, news: Progress) -> None:
        if news.seconds - shown.get(entry.name, 0) >= _SECONDS_BETWEEN_LINES:
            shown[entry.name] = news.seconds
            stderr.print(plain(f"      {entry.name}: {news.stage}", "dim"), soft_wrap=True)

    def tell(count: int, row: Row) -> None:
        status = f"{row.status}{' (from the cache)' if row.cached else ''}"
        stderr.print(plain(f"[{count}/{len(read.entries)}] {row.name}: {status}"), soft_wrap=True)

    return tabulated(read, run(progress), target.name, tell)
