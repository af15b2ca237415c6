"""Measures how long Chromium takes to show a long list of runs, and a long kernel's timeline."""

from __future__ import annotations

import argparse
import math
import statistics
import sys
import tempfile
import uuid
from dataclasses import replace
from pathlib import Path

from sqlalchemy import insert, select

from tilewright.hardware.accelerator.simulator.events import profile
from tilewright.hardware.backend import load_target
from tilewright.hardware.profile import perfetto_trace
from tilewright.program.files import read_file
from tilewright.server.settings import Settings
from tilewright.server.store import runs, tables
from tilewright.server.store.database import Database
from tilewright.server.store.outcomes import queued_job, success_of
from tilewright.synthesis.driver.compile import TRACE, Job, run_job
from tilewright.synthesis.policy import Policy

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "tests"))

from support import browsers, servers  # noqa: E402

DRAWN = "canvas[data-drawn]"
# Milliseconds from the start of the navigation until a frame with the element has been painted.
WATCH = """window.shown = new Promise((resolve) => {
  const look = () => document.readyState !== "loading" && document.querySelector("%s")
    ? requestAnimationFrame(() => resolve(performance.now())) : requestAnimationFrame(look);
  look();
});"""
# Milliseconds for each frame while the timeline zooms in and out.
ZOOM = """async () => {
  const canvas = document.querySelector("canvas"), start = performance.now(), frames = 40;
  for (let n = 0; n < frames; n++) {
    canvas.dispatchEvent(new KeyboardEvent("keydown", { key: n % 2 ? "-" : "+" }));
    await new Promise(requestAnimationFrame);
  }
  return (performance.now() - start) / frames;
}"""


def long_kernel(database: Database, instructions: int) -> tuple[str, str, int]:
    """A run as a search stores it, whose trace skips iterations of long loops; one whose trace has
    every instruction; and how many that is."""
    target, rows = load_target("trn1"), 128
    while True:
        program = read_file(ROOT / "examples/rmsnorm_matmul.py", dims={"M": rows})
        job = Job(program, target, Policy("heuristic"))
        compiled = run_job(job, None)
        if (count := compiled.report["instructions"]) >= instructions:
            break
        rows = 128 * math.ceil(rows / 128 * instructions / count)
    whole, success = profile(compiled.winner.kernel.body, target, math.inf), success_of(compiled)
    files = {**success.files, TRACE: perfetto_trace(whole, target).encode()}
    usual = runs.record(database, queued_job(job), success)
    full = runs.record(database, queued_job(job), replace(success, files=files))
    return usual.id, full.id, whole.instructions


def repeat_the_run(database: Database, count: int) -> None:
    with database.writing() as connection:
        row = dict(connection.execute(select(tables.runs)).mappings().first())
        copies = [
            row | {"id": uuid.uuid4().hex, "function": f"f{n}", "created_at": row["created_at"] - n}
            for n in range(2, count)
        ]
        connection.execute(insert(tables.runs), copies)


def show(browser, url: str, selector: str, repeats: int) -> tuple[list[float], float | None]:
    """Each load has an empty browser cache. For the first, the service has kept nothing either."""
    times, frame = [], None
    for repeat in range(repeats):
        with browser.new_context() as context:
            page = context.new_page()
            page.add_init_script(WATCH % selector)
            page.goto(url)
            times.append(page.evaluate("window.shown"))
            if repeat == 0 and page.locator("canvas").count():
                frame = page.evaluate(ZOOM)
    return times, frame


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--instructions", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    if not browsers.CHROMIUM:
        parser.error("chromium is not on the PATH")
    with tempfile.TemporaryDirectory() as home:
        with Database(Settings(home=Path(home))) as database:
            usual, full, instructions = long_kernel(database, options.instructions)
            repeat_the_run(database, options.runs)
        pages = [
            (f"The list, with {options.runs:,} runs", "/", "tbody tr"),
            ("A search of it for one old run", f"/?q=f{options.runs - 1}", "tbody tr"),
            (f"A timeline of {instructions:,} instructions", f"/runs/{usual}/timeline", DRAWN),
            ("The same, with none extrapolated", f"/runs/{full}/timeline", DRAWN),
        ]
        print("| Page | Median (ms) | First (ms) | A frame of zooming (ms) |\n|---|--:|--:|--:|")
        slowest = 0.0
        with servers.serving(home, workers=0) as service, browsers.chromium() as browser:
            show(browser, f"{service.url}/healthz", "body", 1)  # Chromium is still starting
            for title, path, selector in pages:
                times, frame = show(browser, service.url + path, selector, options.repeats)
                figures = f"{statistics.median(times):.0f} | {times[0]:.0f}"
                print(f"| {title} | {figures} | {f'{frame:.0f}' if frame else ''} |")
                slowest = max(slowest, times[0], statistics.median(times))
    return int(slowest > 1000)


if __name__ == "__main__":
    sys.exit(main())
