"""Runs many searches at once, in processes that outlive each search and die with their parent."""

from __future__ import annotations

import json
import os
import subprocess
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Self

from tilewright.hardware.target_file import load_target
from tilewright.program.errors import InputError
from tilewright.program.graph import Program
from tilewright.program.json_graph import dump_program
from tilewright.server.job import Answer, Job, cached_answer, run_job
from tilewright.server.settings import Settings
from tilewright.server.store.database import Database, StoreError
from tilewright.server.workers.process import child_process, kill_group, lacked_memory
from tilewright.synthesis.policy import NoProvedKernel, Policy
from tilewright.synthesis.winner import Winner
from tilewright.verifier.verdicts import SolverDied

LOST = "worker_lost"  # says nothing about the program, so it is never remembered


@dataclass(frozen=True)
class Refused:
    code: str
    reason: str


Outcome = Answer | Refused


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def attempt(job: Job, database: Database | None) -> Outcome:
    """One region's failure, even by a bug, must not cost the model its plan."""
    try:
        return run_job(job, database)
    except (StoreError, SolverDied):
        raise
    except InputError as error:
        return Refused(error.code, error.cause)
    except NoProvedKernel as error:
        return Refused("no_proved_kernel", str(error))
    except Exception as error:
        if lacked_memory(error):
            return Refused(LOST, "the search ran out of memory")
        return Refused("internal_error", f"the search met a bug: {type(error).__name__}: {error}")


class Searchers:
    """Any number of threads may share it, and a search that several ask for is done once.

    `target` is a name or a path. With no `processes`, each search runs in the thread that asks.
    Without a database, nothing learned before is read, and nothing is kept."""

    def __init__(
        self,
        target: str,
        database: Database | None,
        settings: Settings,
        processes: int = 0,
        threads: int | None = None,
    ) -> None:
        self.target, self.database = load_target(target, threads), database
        if processor := self.target.processor:
            # A search that proves or compiles must not take a core from a kernel being timed.
            processes = min(processes, max(cores() // processor.threads, 1))
            threads = processor.threads
        self.width = max(processes, 1)
        self._assignment = {"target": target, "threads": threads, "cache": database is not None}
        self.settings = settings
        self._threads = ThreadPoolExecutor(processes) if processes else None
        self._lock, self.closed = threading.Lock(), False
        self._asked: dict[tuple[Program, Policy], Future[Outcome]] = {}
        self._children: dict[int, tuple[subprocess.Popen[bytes], ExitStack]] = {}  # by thread

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self.closed = True
            for child, _stack in self._children.values():
                kill_group(child.pid)
        if self._threads:
            self._threads.shutdown()  # those that wait fail at once; cancelling wakes nobody
        for _child, stack in self._children.values():
            stack.close()

    def ask(self, program: Program, policy: Policy) -> Future[Outcome]:
        job, key = Job(program, self.target, policy), (program, policy)
        future = Future[Outcome]()
        if self.database and (answer := cached_answer(job, self.database)):
            future.set_result(answer)
            return future
        with self._lock:
            if key in self._asked:
                return self._asked[key]
            if self._threads:
                future = self._threads.submit(self._in_child, job)
            self._asked[key] = future
        if not self._threads:
            self._here(job, future)
        if self.database and policy.strategy != "cached":
            future.add_done_callback(lambda done: self._leave_to_the_cache(key, done))
        return future

    def _leave_to_the_cache(self, key: tuple[Program, Policy], done: Future[Outcome]) -> None:
        if not (done.cancelled() or done.exception()) and isinstance(done.result(), Answer):
            self._asked.pop(key, None)

    def _here(self, job: Job, future: Future[Outcome]) -> None:
        try:
            future.set_result(attempt(job, self.database))
        except BaseException as error:
            future.set_exception(error)
            raise

    def _in_child(self, job: Job, again: bool = True) -> Outcome:
        child, policy, started = self._child(), job.policy, time.monotonic()
        limit = policy.program_budget + self.settings.max_overrun_seconds
        alarm = threading.Timer(min(limit, threading.TIMEOUT_MAX), kill_group, [child.pid])
        if not policy.reproducible:
            alarm.start()
        line = _exchange(child, {"program": dump_program(job.program), "policy": policy.to_json()})
        alarm.cancel()
        late = not policy.reproducible and time.monotonic() - started >= limit
        if line.endswith(b"\n") and not late:
            return _outcome(line)
        with self._lock:
            self._children.pop(threading.get_ident())[1].close()
        if late:
            return Refused("timed_out", f"the search did not end in {limit:g} s")
        if again and not self.closed:
            return self._in_child(job, again=False)
        return Refused(LOST, f"the search's process ended with status {child.returncode}")

    def _child(self) -> subprocess.Popen[bytes]:
        with self._lock:
            if self.closed:
                raise RuntimeError("the searchers are closed")
            if threading.get_ident() not in self._children:
                stack, module = ExitStack(), "tilewright.server.models.searcher"
                child = stack.enter_context(child_process(module, self._assignment, self.settings))
                self._children[threading.get_ident()] = child, stack
            return self._children[threading.get_ident()][0]


def _exchange(child: subprocess.Popen[bytes], request: object) -> bytes:
    """The line that the child answers with, or what it had written when it ended."""
    assert child.stdin and child.stdout
    rest, chunks = memoryview(json.dumps(request).encode() + b"\n"), [b""]
    with suppress(BrokenPipeError):
        while rest:
            rest = rest[child.stdin.write(rest) :]
    while not chunks[-1].endswith(b"\n") and (chunk := child.stdout.read(1 << 20)):
        chunks.append(chunk)
    return b"".join(chunks)


def _outcome(line: bytes) -> Outcome:
    reply = json.loads(line)
    if "outage" in reply:
        raise StoreError(*reply["outage"])
    if "solver" in reply:
        raise SolverDied(reply["solver"])
    if "refused" in reply:
        return Refused(*reply["refused"])
    winner, source = Winner.from_json(reply["winner"]), reply["source"]
    return Answer(winner, reply["report"], lambda: source, candidates=reply["candidates"])
