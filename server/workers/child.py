"""The process that does one attempt at one run, and writes its outcome to the database.

It reads its assignment as one line of JSON on stdin, and lives only while stdin stays open."""

from __future__ import annotations

import json
import logging
import sys
import threading

from tilewright.program.errors import InputError
from tilewright.server.job import Job, run_job
from tilewright.server.settings import Settings
from tilewright.server.store import runs
from tilewright.server.store.database import Database, StoreError
from tilewright.server.store.runs import Failure, Lease, Success
from tilewright.server.workers.process import die_with_parent, memory_cap
from tilewright.synthesis.policy import NoProvedKernel

log = logging.getLogger("tilewright.worker")


def main() -> None:
    assignment = json.loads(sys.stdin.readline())
    threading.Thread(target=die_with_parent, daemon=True).start()
    settings, lease = Settings(**assignment["settings"]), Lease(**assignment["lease"])
    with Database(settings) as database:
        runs.end(database, lease, _outcome(database, lease, settings))


def _outcome(database: Database, lease: Lease, settings: Settings) -> Success | Failure:
    try:
        job = Job.from_order(runs.order_of(database, lease.run), settings.limits)
        with memory_cap(settings.max_memory_bytes):
            answer = run_job(job, database)
        return Success(answer.report, answer.files)
    except StoreError:
        raise  # an outage is no fault of the run, which is tried again
    except InputError as error:
        return Failure(error.code, str(error))
    except NoProvedKernel as error:
        return Failure("no_proved_kernel", str(error))
    except MemoryError:
        limit = f"{settings.max_memory_bytes} bytes (TILEWRIGHT_MAX_MEMORY_BYTES)"
        return Failure("out_of_memory", f"the search needed more than the limit of {limit}")
    except Exception as error:
        log.exception("run %s met a bug", lease.run)
        detail = f"the search met a bug ({type(error).__name__}); the service's log has the details"
        return Failure("internal_error", detail)


if __name__ == "__main__":
    main()
