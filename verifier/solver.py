"""Z3, in a process of its own so that it can be killed when it overruns."""

from __future__ import annotations

import contextlib
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Self

from tilewright.verifier.verdicts import Proved, Query, Unknown, Unproved, Verdict

# One query a line. Expanding products first decides polynomial identities at once.
_SERVER = """
import sys, z3
context = z3.main_ctx().ref()
for line in sys.stdin:
    check = "(check-sat-using (then (using-params simplify :som true :som_blowup 100000) smt))"
    check = check if " Real" in line else "(check-sat)"
    print(" ".join(z3.Z3_eval_smtlib2_string(context, f"(push){line}{check}(pop)").split()))
    sys.stdout.flush()
"""


class Solver:
    """For one thread. Any answer but `unsat`, a crash or silence included, proves nothing."""

    def __init__(self, timeout: float = 20.0) -> None:
        self.timeout = timeout
        self._answers: dict[str, bool] = {}
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-c", _SERVER],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
        )
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(
            target=_relay, args=(self._process.stdout, self._lines), daemon=True
        ).start()

    def unsatisfiable(self, assertions: str) -> bool:
        if assertions not in self._answers:
            answer = self._ask(" ".join(line.partition(";")[0] for line in assertions.splitlines()))
            if not answer:
                self.close()
                self._start()
                raise Unproved("the solver crashed or overran its time")
            self._answers[assertions] = answer == "unsat"
        return self._answers[assertions]

    def _ask(self, line: str) -> str:
        try:
            print(line, file=self._process.stdin, flush=True)
            return self._lines.get(timeout=self.timeout)
        except (OSError, queue.Empty):
            return ""

    def close(self) -> None:
        self._process.kill()
        with contextlib.suppress(OSError):
            if self._process.stdin:
                self._process.stdin.close()
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def attempt(self, argument: Callable[[Proof], None]) -> Verdict:
        """Run an argument that raises `Unproved` at the first step that fails."""
        proof = Proof(self)
        try:
            argument(proof)
        except Unproved as failure:
            return Unknown(str(failure))
        except RecursionError:
            return Unknown("the terms are nested too deeply")
        return Proved(tuple(proof.queries.values()), tuple(proof.preconditions))


def _relay(output: IO[str], lines: queue.SimpleQueue[str]) -> None:
    with output:
        for line in output:
            lines.put(line.strip())
    lines.put("")


class Proof:
    """The queries that an argument has relied on so far."""

    def __init__(self, solver: Solver) -> None:
        self.solver = solver
        self.queries: dict[str, Query] = {}
        self.preconditions: list[str] = []

    def shows(self, claim: str, assertions: str) -> bool:
        if not self.solver.unsatisfiable(assertions):
            return False
        self.queries.setdefault(assertions, Query(claim, assertions))
        return True
