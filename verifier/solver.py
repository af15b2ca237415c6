"""Z3, in a process of its own so that it can be killed when it overruns."""

from __future__ import annotations

import contextlib
import math
import queue
import re
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Self

from tilewright.verifier.verdicts import Proved, Query, Unknown, Unproved, Verdict

# One request a line: the commands, a tab, and the terms whose values are wanted from a model.
_SERVER = """
import sys, z3
z3.set_param("pp.decimal", True, "pp.decimal_precision", 40)
def run(commands):
    return " ".join(z3.Z3_eval_smtlib2_string(z3.main_ctx().ref(), commands).split())
for line in sys.stdin:
    commands, _, wanted = line.rstrip().partition("\\t")
    answer = run(f"(push){commands}")
    if wanted and answer == "sat":
        answer += run(f"(get-value ({wanted}))")
    run("(pop)")
    print(answer, flush=True)
"""
# Expanding products first decides polynomial identities at once.
_EXPANDING = "(then (using-params simplify :som true :som_blowup 100000) smt)"
_TACTICS = (_EXPANDING, "(then simplify solve-eqs smt)", "smt")
_STEPS_A_SECOND = 2_000_000  # of Z3's resource counter, roughly
_HANG = 600.0  # seconds


def _checks(assertions: str, patience: float | None, steps: int | None) -> list[str]:
    """Commands to try in turn, until one decides."""
    if patience is None:
        limit = f"(set-option :rlimit {steps})" if steps else ""
        plain = f"(check-sat-using {_EXPANDING})" if " Real" in assertions else "(check-sat)"
        return [limit + plain]
    if steps:
        share = min(steps, round(_STEPS_A_SECOND * patience / len(_TACTICS)))
        return [f"(set-option :rlimit {share})(check-sat-using {tactic})" for tactic in _TACTICS]
    share = round(1000 * patience / len(_TACTICS))
    tries = (f"(try-for (then {tactic} fail-if-undecided) {share})" for tactic in _TACTICS)
    return [f"(check-sat-using (or-else {' '.join(tries)} skip))"]


class Solver:
    """For one thread. Any answer but `unsat`, a crash or silence included, proves nothing."""

    def __init__(self, timeout: float = 20.0, steps: int | None = None) -> None:
        """With `steps`, Z3 gives up after that much of its own work, and not by the clock. Its
        answers are then the same on a fast machine and a slow one."""
        self.timeout, self.steps = max(timeout, _HANG) if steps else timeout, steps
        self._deadline = math.inf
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

    @contextlib.contextmanager
    def limited(self, seconds: float) -> Iterator[None]:
        """Within this, all work ends as `Unproved` once the time has passed."""
        before = self._deadline
        self._deadline = min(before, time.monotonic() + seconds)
        try:
            yield
        finally:
            self._deadline = before

    def check_time(self) -> None:
        if time.monotonic() > self._deadline:
            raise Unproved("the time ran out")

    def unsatisfiable(self, assertions: str, patience: float | None = None) -> bool:
        """With `patience`, Z3 gives up after about that many seconds."""
        self.check_time()
        if assertions not in self._answers:
            answer = self._ask(assertions, patience)
            if answer not in ("sat", "unsat"):
                return False
            self._answers[assertions] = answer == "unsat"
        return self._answers[assertions]

    def model(self, assertions: str, names: Sequence[str], patience: float) -> list[float] | None:
        """Values of the named reals that satisfy the assertions, if Z3 finds some."""
        self.check_time()
        answer = self._ask(assertions, patience, " ".join(names))
        found = re.findall(r"\(\$\w+ (\(- )?([\d.]+)", answer)
        values = [-float(digits) if minus else float(digits) for minus, digits in found]
        return values if len(values) == len(names) else None

    def _ask(self, assertions: str, patience: float | None, wanted: str = "") -> str:
        line = " ".join(line.partition(";")[0] for line in assertions.splitlines())
        for check in _checks(line, patience, self.steps):
            if (answer := self._answer(f"{line}{check}\t{wanted}")).startswith(("sat", "unsat")):
                break
        return answer

    def _answer(self, request: str) -> str:
        wait = max(0, min(self.timeout, self._deadline - time.monotonic()))
        answer = ""
        with contextlib.suppress(OSError, queue.Empty):
            print(request, file=self._process.stdin, flush=True)
            answer = self._lines.get(timeout=wait)
        if not answer:
            self.close()
            self._start()
            raise Unproved("the solver crashed or overran its time")
        return answer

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

    def shows(self, claim: str, assertions: str, patience: float | None = None) -> bool:
        if not self.solver.unsatisfiable(assertions, patience):
            return False
        self.queries.setdefault(assertions, Query(claim, assertions))
        return True
