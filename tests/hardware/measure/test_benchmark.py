"""A benchmark skips the kernels that are wrong, crash or hang, and still times the others."""

import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from support.kernels import graph_of

from tilewright.hardware.backend import load_target
from tilewright.hardware.cpu import candidates
from tilewright.hardware.ir.kernel import Access, Buffer, Compute, Kernel
from tilewright.hardware.measure import benchmark, lock
from tilewright.hardware.measure.benchmark import Skipped, Timed, steadied
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import ZERO, Index
from tilewright.program.ir.terms import Read

X, Y, SCRATCH = (Buffer(name, "main", DType.F32, (37,)) for name in ("x", "y", "scratch"))
AT = (Index.of("i"),)
HEAD = "void tw_kernel_0(void *const *tensors, void *workspace, int threads, double *marks)"
BROKEN = {
    "crashed: Illegal instruction|crashed: Trace": "{ __builtin_trap(); }",
    "crashed: Segmentation|crashed: Bus": "{ *(float *)tensors[0] = 1; }",
    "did not compile": "{ nonsense }",
}


def product(left, right, count=37):
    value = Read(left.name, AT) * Read(right.name, AT)
    compute = Compute({"i": ZERO + count}, Access(Y, AT), value, tuple({left: 0, right: 0}))
    return Kernel((X,), (Y,), (SCRATCH, compute))


@pytest.fixture(autouse=True)
def own_lock(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "LOCK", tmp_path / "lock")


def test_the_benchmark_goes_on_past_every_kind_of_failure(monkeypatch):
    right, broken = product(X, X), {product(X, X): HEAD + text for text in BROKEN.values()}
    printed = candidates.print_library
    texts = broken | {(endless := product(X, X)): HEAD + '{ for (;;) __asm__ volatile(""); }'}
    monkeypatch.setattr(
        candidates, "print_library", lambda ks, *a, **k: texts.get(ks[0]) or printed(ks, *a, **k)
    )
    wrong = [product(X, X, count=36), product(X, SCRATCH)]
    with candidates.benchmarking(graph_of("x: f32[37]", "x * x"), load_target("cpu"), []) as bench:
        timed, short, stale, *others = bench.benchmark([right, *wrong, *broken], 0.01)
        monkeypatch.setattr(benchmark, "PATIENCE", 0.1)
        late, again, same = bench.benchmark([endless, right, wrong[0]], 0)
    assert late == Skipped("it ran 0.1 s past the fastest")
    assert isinstance(timed, Timed) and isinstance(again, Timed) and timed.runs > 1
    assert len(timed.statements_us) == 2 and sum(timed.statements_us) <= timed.time_us
    assert short == same and "result 0 at [36] is unwritten" in short.reason
    assert isinstance(stale, Skipped) and "wrong" in stale.reason
    for wanted, outcome in zip(BROKEN, others, strict=True):
        assert re.search(wanted, outcome.reason)


def test_a_lucky_sample_or_a_slow_spell_does_not_change_the_order():
    statements = np.array([[1.0, 3.0], [1.0, 3.2], [2.0, 3.0]])
    slowness = np.array([1, 2, 2, 2, 1.5, 2, 2, 1, 2])
    samples = statements[:, None, :] * slowness[None, :, None]
    samples[1, 3] /= 2.5  # the least of all
    samples[0, 7] *= 4
    np.testing.assert_allclose(steadied(samples.tolist()), statements)


def test_a_kernel_that_other_load_spares_gains_nothing_from_it():
    stalled, spared = [[5], [250], [250], [250], [5]], [[8]] * 5
    assert steadied([stalled, stalled, spared]) == [[5], [5], [8]]


def test_timing_waits_for_another_process_until_it_dies():
    code = f"""
import pathlib, time
from tilewright.hardware.measure import lock
lock.LOCK = pathlib.Path({str(lock.LOCK)!r})
with lock.turn_to_time():
    print(flush=True)
    time.sleep(60)
"""
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        with ThreadPoolExecutor(1) as thread:
            turn = lock.turn_to_time()
            entered = thread.submit(turn.__enter__)
            time.sleep(0.1)
            was_held = not entered.done()
            holder.kill()
            entered.result(30)
            turn.__exit__(None, None, None)
    assert was_held
