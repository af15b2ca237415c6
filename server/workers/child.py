"""The process that does one attempt at one run, and writes its outcome to the database."""

from __future__ import annotations

import json
import logging
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, replace
from typing import TypeVar

from tilewright.program.errors import InputError
from tilewright.server import logs
from tilewright.server.settings import Settings
from tilewright.server.store import holds, leases, runs
from tilewright.server.store.cache.sql import SqlCache
from tilewright.server.store.database import Database
from tilewright.server.store.leases import Lease
from tilewright.server.store.outcomes import as_cached, job_of_queued, success_of, using
from tilewright.server.store.runs import Failure, QueuedRun, Success
from tilewright.server.workers.attempt import SOLVER_DIED, STORE_FULL, STORE_UNAVAILABLE
from tilewright.synthesis.context.statistics import Listener, Progress
from tilewright.synthesis.driver.cache import DAMAGED, FULL, Cache, StoreError
from tilewright.synthesis.driver.children import memory_cap, requests
from tilewright.synthesis.driver.compile import run_job
from tilewright.synthesis.errors import NoProvedKernel
from tilewright.synthesis.policy import Policy
from tilewright.verifier.verdicts import SolverDied

log = logging.getLogger("tilewright.worker")
Value = TypeVar("Value")
_PROGRESS_SECONDS = 0.25  # between writes within one phase


def _optimize(
    queued_run: QueuedRun, database: Database, cache: Cache | None, progress: Listener
) -> Success:
    job = job_of_queued(queued_run, database.settings.limits)
    compiled = run_job(job, cache, progress)
    return using(
        success_of(compiled), {queued_run.function: compiled.winner} if cache else {}, job.target
    )


def _plan(
    queued_run: QueuedRun, database: Database, cache: Cache | None, progress: Listener
) -> Success:
    # A program's run would start later for these.
    from tilewright.program.ir.model import as_model
    from tilewright.server.store.uploaded_model import UploadedModel
    from tilewright.synthesis.driver.compile_model import run_model_job
    from tilewright.synthesis.driver.pool import SearchPool

    settings = database.settings
    progress(Progress("reading the model", 0, 0, 0, 0, None))
    if "nodes" in json.loads(queued_run.program):
        model, sizes = as_model(job_of_queued(queued_run, settings.limits).program), None
    else:
        upload = UploadedModel.from_json(queued_run.program)
        sizes = upload.sizes(database) if upload.spare_dims and upload.dims else None
        model = upload.read(database, settings.limits)
    limits = settings.child_limits._replace(niceness=0)  # this process has it already
    policy, processes = Policy.of(queued_run.policy), settings.searches_per_model
    with SearchPool(queued_run.target, cache, limits, processes, policy.threads) as pool:
        compiled = run_model_job(model, policy, pool, progress)
    success = Success(compiled.report, compiled.files, sizes=sizes)
    return using(success, compiled.winners if cache else {}, compiled.target)


_KINDS = {runs.PROGRAM: _optimize, runs.MODEL: _plan}


def main() -> None:
    lease, settings = next(requests())
    logs.configure(settings)
    try:
        with _patiently(lambda: Database(settings), settings) as database:
            outcome = _patiently(lambda: _outcome(database, lease, settings), settings)
            _patiently(lambda: _end(database, lease, outcome), settings)
    except StoreError as error:
        logs.event(log, "store error", logging.ERROR, run=lease.run, cause=error.cause)
        sys.exit(STORE_FULL if error.code == FULL else STORE_UNAVAILABLE)
    except SolverDied as error:
        logs.event(log, "solver died", logging.ERROR, run=lease.run, cause=str(error))
        sys.exit(SOLVER_DIED)


def _end(database: Database, lease: Lease, outcome: Success | Failure) -> None:
    if isinstance(outcome, Success):
        with holds.holding(database) as hold:
            stored = runs.stowed(database, outcome, hold)
            leases.end(database, lease, stored, shared=as_cached(stored))
    else:
        leases.end(database, lease, outcome, shared=outcome)


def _patiently(step: Callable[[], Value], settings: Settings) -> Value:
    """Outlast an outage, so that it costs the run no attempt."""
    give_up = None
    while True:
        try:
            return step()
        except StoreError as error:
            give_up = give_up or time.monotonic() + settings.outage_seconds
            if time.monotonic() > give_up or error.code == DAMAGED:
                raise
            time.sleep(min(1, settings.outage_seconds))


def _outcome(database: Database, lease: Lease, settings: Settings) -> Success | Failure:
    try:
        queued_run = runs.queued_run_of(database, lease.run)
        if queued_run.kind not in _KINDS:
            return Failure("unknown_kind", f"this worker cannot do a {queued_run.kind}; upgrade it")
        policy, progress = dict(queued_run.policy), _reporter(database, lease)
        cache = SqlCache(database) if policy.pop("cache", True) else None
        queued_run = replace(queued_run, policy=policy)
        with memory_cap(settings.max_memory_bytes):
            return _KINDS[queued_run.kind](queued_run, database, cache, progress)
    except (StoreError, SolverDied) as error:
        if isinstance(error, StoreError) and error.code == DAMAGED:
            return Failure(DAMAGED, f"the run's program or model is damaged\n{error.remedy}")
        raise  # an outage is no fault of the run, which is tried again
    except InputError as error:
        return Failure(error.code, str(error))
    except NoProvedKernel as error:
        return Failure("no_proved_kernel", str(error))
    except MemoryError:
        limit = f"{settings.max_memory_bytes} bytes (TILEWRIGHT_MAX_MEMORY_BYTES)"
        return Failure("out_of_memory", f"the search needed more than the limit of {limit}")
    except Exception as error:
        log.exception("the search met a bug", extra={"facts": {"run": lease.run}})
        detail = f"the search met a bug ({type(error).__name__}); the service's log has the details"
        return Failure("internal_error", detail)


def _reporter(database: Database, lease: Lease) -> Listener:
    """Progress goes through the database, so that any API process can stream it."""
    phase, written = "", 0.0

    def report(progress: Progress) -> None:
        nonlocal phase, written
        if progress.stage != phase or time.monotonic() > written + _PROGRESS_SECONDS:
            with suppress(StoreError):
                leases.report_progress(database, lease, asdict(progress))
            phase, written = progress.stage, time.monotonic()

    return report


if __name__ == "__main__":
    main()
