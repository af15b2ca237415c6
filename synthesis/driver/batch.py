"""Optimizes the entries of a batch side by side, on one pool of search processes."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import dataclass
from functools import partial

from tilewright.hardware.target import Target
from tilewright.program.errors import InputError
from tilewright.program.ir.graph import Program
from tilewright.program.ir.model import Model
from tilewright.synthesis.context.statistics import Progress
from tilewright.synthesis.driver.batch_table import Row
from tilewright.synthesis.driver.cache import StoreError
from tilewright.synthesis.driver.compile import Compiled, Job
from tilewright.synthesis.driver.compile_model import CompiledModel, run_as_plan, run_model_job
from tilewright.synthesis.driver.pool import Refused, SearchPool
from tilewright.synthesis.policy import Policy
from tilewright.verifier.verdicts import SolverDied

log = logging.getLogger("tilewright.batch")


@dataclass(frozen=True)
class Entry:
    """It is read only when its turn comes, and dropped once its result is kept."""

    name: str
    read: Callable[[], Model | Program]
    keep: Callable[[Mapping[str, bytes]], None] | None = None  # is given the result's files
    check: Callable[[Target], None] = lambda _: None  # refuses early what `keep` would in the end


def run_batch(
    entries: Sequence[Entry],
    policy: Policy,
    pool: SearchPool,
    progress: Callable[[Entry, Progress], None] = lambda *_: None,
) -> Iterator[tuple[int, Row]]:
    """Each entry's position and row, as it ends. The budget is for each entry."""
    threads = ThreadPoolExecutor(pool.width)
    try:
        positions = {
            threads.submit(_row, entry, policy, pool, partial(progress, entry)): position
            for position, entry in enumerate(entries)
        }
        yield from ((positions[done], done.result()) for done in as_completed(positions))
    finally:  # those under way end when the pool is closed
        threads.shutdown(wait=False, cancel_futures=True)


def _row(
    entry: Entry, policy: Policy, pool: SearchPool, progress: Callable[[Progress], None]
) -> Row:
    try:
        entry.check(pool.target)
        subject = entry.read()
        outcome: Compiled | CompiledModel | Refused
        if isinstance(subject, Model):
            outcome = run_model_job(subject, policy, pool, progress)
        elif (job := Job(subject, pool.target, policy)).needs_plan:
            outcome = run_as_plan(job, pool, progress)
        else:
            outcome = pool.ask(subject, policy).result()
        if isinstance(outcome, Refused):
            return Row.failed(entry.name, outcome.code, outcome.reason)
        if entry.keep:
            entry.keep(outcome.files)
        return Row.succeeded(entry.name, outcome.report)
    except StoreError:
        raise  # no fault of the entry, and the others would meet it too
    except InputError as error:
        return Row.failed(entry.name, error.code, str(error))
    except SolverDied as error:
        return Row.failed(entry.name, "solver_died", str(error))
    except MemoryError:
        return Row.failed(entry.name, "out_of_memory", "the memory ran out")
    except Exception as error:
        if pool.closed:
            raise
        log.exception("%r met a bug", entry.name)
        detail = f"this is a bug in Tilewright: {type(error).__name__}: {error}"
        return Row.failed(entry.name, "internal_error", detail)
