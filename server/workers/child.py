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
_PROGRESS_SECONDS = 0.25  # between writes within one stage


def _optimize(
    order: QueuedRun,
    database: Database,
    cache: Cache | None,
    settings: Settings,
    progress: Listener,
) -> Success:
    job = job_of_queued(order, settings.limits)
    answer = run_job(job, cache, progress)
    return using(success_of(answer), {order.function: answer.winner} if cache else {}, job.target)


def _plan(
    order: QueuedRun,
    database: Database,
    cache: Cache | None,
    settings: Settings,
    progress: Listener,
) -> Success:
    # A program's run would start later for these.
    from tilewright.program.ir.model import as_model
    from tilewright.server.store.uploaded_model import UploadedModel
    from tilewright.synthesis.driver.compile_model import run_model_job
    from tilewright.synthesis.driver.pool import SearchPool

    progress(Progress("reading the model", 0, 0, 0, 0, None))
    if "nodes" in json.loads(order.program):
        model, sizes = as_model(job_of_queued(order, settings.limits).program), None
    else:
        upload = UploadedModel.from_json(order.program)
        sizes = upload.sizes(database) if upload.spare_dims and upload.dims else None
        model = upload.read(database, settings.limits)
    limits = settings.child_limits._replace(niceness=0)  # this process has it already
    policy, processes = Policy.of(order.policy), settings.searches_per_model
    with SearchPool(order.target, cache, limits, processes, policy.threads) as pool:
        answer = run_model_job(model, policy, pool, progress)
    success = Success(answer.report, answer.files, sizes=sizes)
    return using(success, answer.winners if cache else {}, answer.target)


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
        order = runs.queued_run_of(database, lease.run)
        if order.kind not in _KINDS:
            return Failure("unknown_kind", f"this worker cannot do a {order.kind}; upgrade it")
        policy, progress = dict(order.policy), _reporter(database, lease)
        cache = SqlCache(database) if policy.pop("cache", True) else None
        order = replace(order, policy=policy)
        with memory_cap(settings.max_memory_bytes):
            return _KINDS[order.kind](order, database, cache, settings, progress)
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
    stage, written = "", 0.0

    def report(progress: Progress) -> None:
        nonlocal stage, written
        if progress.stage != stage or time.monotonic() > written + _PROGRESS_SECONDS:
            with suppress(StoreError):
                leases.report_progress(database, lease, asdict(progress))
            stage, written = progress.stage, time.monotonic()

    return report


if __name__ == "__main__":
    main()
