"""What goes wrong around a search is never taken for an answer about its program."""

import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

import tilewright
from tilewright.hardware.measure import contention, sandbox
from tilewright.hardware.measure.contention import is_busy
from tilewright.hardware.measure.machine import this_machine
from tilewright.synthesis.context import session
from tilewright.verifier.smt import solver as solving
from tilewright.verifier.smt.solver import Solver, SolverCrashed

QUICK = {"strategy": "heuristic", "cache": False}
FALSE = "(assert false)"


def gated(x: "f32[256, 512]", y: "f32[256, 512]"):
    return x * y + x


@pytest.fixture(autouse=True)
def _no_solver_is_handed_on():
    session._release()
    yield
    session._release()


@pytest.mark.parametrize("every", [1, 3])
def test_a_search_whose_solver_is_killed_finds_the_undisturbed_kernel(every, monkeypatch):
    wanted, answer, asked = tilewright.optimize(gated, **QUICK).source, Solver._answer, []
    session._release()

    def after_a_kill(self, request):
        if len(asked) % every == 0 and len(asked) < 7:
            self._child.kill()
        asked.append(request)
        return answer(self, request)

    monkeypatch.setattr(Solver, "_answer", after_a_kill)
    assert tilewright.optimize(gated, **QUICK).source == wanted and asked


@pytest.mark.parametrize(
    ("server", "cause"),
    [
        ("import os; os.kill(os.getpid(), 9)", "killed by signal 9"),
        (solving._SERVER.replace("import z3", "import z4"), "No module named 'z4'"),
    ],
    ids=["killed", "missing"],
)
def test_a_solver_that_cannot_live_is_the_cause_and_nothing_is_cached(server, cause, home):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(solving, "_SERVER", server)
        with pytest.raises(tilewright.SolverDied, match=cause):
            tilewright.optimize(gated, strategy="heuristic")
        with pytest.raises(tilewright.SolverDied, match=cause):
            tilewright.verify(gated, commuted)
    assert not tilewright.optimize(gated, strategy="heuristic").report["cached"]


def commuted(x: "f32[256, 512]", y: "f32[256, 512]"):
    return x * (y + 1)


def test_a_query_that_z3_dies_of_is_a_bug_and_the_solver_goes_on(solver):
    with pytest.raises(SolverCrashed, match="unknown constant"):
        solver.unsatisfiable("(assert nonsense)")
    assert solver.unsatisfiable(FALSE)


def test_a_frozen_solver_is_named_as_the_cause(monkeypatch):
    start = solving._started

    def frozen():
        (child := start()).process.send_signal(signal.SIGSTOP)
        return child

    monkeypatch.setattr(solving, "_started", frozen)
    monkeypatch.setattr(Solver.__init__, "__defaults__", (0.02, None))
    with pytest.raises(tilewright.NoProvedKernel, match=r"in time|overran"):
        tilewright.optimize(gated, **QUICK)


def test_a_kernel_whose_process_is_killed_is_measured_again(monkeypatch):
    run, calls = sandbox.Sandbox.run, []

    def after_a_kill(self, *arguments):
        calls.append(None)
        if len(calls) in (1, 3):
            self._child.kill()
        return run(self, *arguments)

    monkeypatch.setattr(sandbox.Sandbox, "run", after_a_kill)
    search = tilewright.optimize(gated, target="cpu", threads=1, **QUICK).report["search"]
    assert len(calls) > 3 and not [reason for reason in search["dropped"] if "skipped" in reason]


def test_a_winner_of_a_busy_machine_answers_only_while_it_is_busy(home, monkeypatch):
    def asked(busy, strategy="heuristic"):
        monkeypatch.setattr(contention, "is_busy", lambda threads: busy)
        report = tilewright.optimize(gated, target="cpu", threads=1, strategy=strategy).report
        return report["cached"], report["search"]["busy"]

    assert asked(busy=True) == (False, True)
    assert asked(busy=True) == asked(busy=False, strategy="cached") == (True, True)
    assert asked(busy=False) == (False, False)
    assert asked(busy=False) == asked(busy=True) == (True, False)


def test_spinning_processes_make_the_machine_busy():
    cores = this_machine().threads
    with ExitStack() as stack:
        for _ in range(2 * cores):
            command = [sys.executable, "-S", "-u", "-c", "print()\nwhile True: pass"]
            hog = stack.enter_context(subprocess.Popen(command, stdout=subprocess.PIPE))
            stack.callback(hog.kill)
            hog.stdout.readline()
        assert is_busy(cores)
