"""A search's progress on stderr: one live line on a terminal, a line for each phase otherwise."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.live import Live
from rich.spinner import Spinner

from tilewright.cli.output.terminal import console, plain
from tilewright.synthesis.context.statistics import Listener, Progress
from tilewright.synthesis.results.headline import microseconds


@contextmanager
def watching(timing: str) -> Iterator[Listener]:
    stderr = console(stderr=True)
    if not stderr.is_interactive:
        yield _logger(stderr, timing)
        return
    spinner = Spinner("dots" if stderr.encoding.startswith("utf") else "line", plain("starting"))
    with Live(spinner, console=stderr, transient=True, redirect_stdout=False):
        yield lambda progress: spinner.update(text=plain(_line(progress, timing)))


def _logger(stderr: Console, timing: str) -> Listener:
    seen: set[str] = set()

    def log(progress: Progress) -> None:
        if progress.stage not in seen:
            seen.add(progress.stage)
            stderr.print(plain(_line(progress, timing)), soft_wrap=True)

    return log


def _line(progress: Progress, timing: str) -> str:
    counts = {name: getattr(progress, name) for name in ("enumerated", "proved", "profiled")}
    facts = [f"{count:,} {name}" for name, count in counts.items() if count]
    if progress.best_us is not None:
        facts.append(f"best {microseconds(progress.best_us)} {timing}")
    return f"{progress.seconds:5.1f} s  {progress.stage}{': ' if facts else ''}{', '.join(facts)}"
