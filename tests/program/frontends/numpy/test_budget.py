"""A reading is bounded by its work, and never by a clock."""

import time

import pytest

from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.work import metered
from tilewright.program.limits import Limits


def looping(rounds, body):
    head = 'import numpy as np\nfrom tilewright import ops\ndef f(x: "f32[8, 8]"):\n'
    return f"{head}    for _ in range({rounds}):\n        y = {body}\n    return y"


def test_a_slow_machine_reads_what_a_fast_one_does(monkeypatch):
    hours = iter(range(0, 10**12, 3600))
    for clock in ("thread_time", "process_time", "perf_counter", "monotonic"):
        monkeypatch.setattr(time, clock, lambda: next(hours))
    assert read_source(looping(200, "np.var(x)")).name == "f"


def test_the_work_does_not_depend_on_what_was_read_before():
    source, counts = looping(3, "ops.grad(lambda x: np.std(np.cumsum(x[::-1] * 7.25)))(x)"), []
    kept = []
    for _ in range(2):
        with metered((work := []).append):
            kept.append(read_source(source))
        counts.append(sum(work))
    assert counts[0] == counts[1] > 0


def test_a_loop_of_costly_operations_is_refused_in_fewer_steps_than_one_of_cheap_ones(monkeypatch):
    limits = Limits(steps=5000)
    monkeypatch.setattr("tilewright.program.frontends.numpy.budget.DEFAULT_LIMITS", limits)
    assert read_source(looping(300, "ops.grad(np.std) and x"), limits=limits).name == "f"
    with pytest.raises(InputError, match="steps"):
        read_source(looping(300, "ops.grad(np.std)(x)"), limits=limits)
