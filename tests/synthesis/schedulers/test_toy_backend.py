"""A whole back end in one file: a machine that computes one element at a time."""

import math
from dataclasses import dataclass

import numpy as np
import pytest

import tilewright
from tilewright.hardware.backend import BACKENDS, Backend
from tilewright.hardware.ir.kernel import Access, Buffer, Compute, computes
from tilewright.hardware.isa.memory import Memory
from tilewright.hardware.profile import Profile
from tilewright.hardware.target import Target
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index
from tilewright.program.ir.terms import Read, Reduction, subterms
from tilewright.synthesis.fusion.stage import Stage
from tilewright.synthesis.schedulers.base import SCHEDULERS, Scheduler
from tilewright.synthesis.schedulers.candidates import Lowered
from tilewright.synthesis.schedulers.matching import outlines_of
from tilewright.synthesis.schedulers.trace import ScheduleTrace


class ToyBackend(Backend):
    source_suffix = ".toy"
    functions = frozenset(["add", "multiply", "maximum", "reciprocal", "exp"])

    @staticmethod
    def load_target(file, threads):
        return Target(
            backend="toy",
            name=file.tables["name"],
            description="One operation at a time",
            digest=str(file.tables),
            timing="simulated",
            launch_us=0,
            memories={"main": Memory("main", ""), "local": Memory("local", "", 1, 2**30)},
            dtypes={DType.F32: "float"},
            peak_bytes_per_ns=8 * file.tables["ghz"],
            peak_multiply_adds_per_ns={DType.F32: file.tables["ghz"]},
        )

    def emit(self, functions):
        lines = []
        for kernel, program in functions:
            lines.append(f"kernel {program.name}({', '.join(program.arguments)})")
            lines += (f"  {s.result.buffer.name} = {s.value}" for s in computes(kernel.body))
        return "\n".join(lines)

    def estimate_us(self, body):
        cycles = 0
        for compute in computes(body):
            extents = [
                *compute.extents.values(),
                *(reduction.stop for reduction in compute.reductions),
            ]
            cycles += math.prod(n.constant for n in extents) * len([*subterms(compute.value)])
        return cycles / self.target.peak_multiply_adds_per_ns[DType.F32] / 1e3


@dataclass(frozen=True)
class Untiled:
    stage: Stage


class ToyScheduler(Scheduler):
    def initial(self, stage):
        return Untiled(stage)

    def lower(self, schedule, buffers, namer):
        """One statement for each reduction, into a buffer of its own, and one for each result."""
        body, sources, held = [], {buffer.name: buffer for buffer in buffers.values()}, {}

        def store(result, axes, value):
            extents = {axis: Index.of(schedule.stage.extents[axis]) for axis in axes}
            body.append(Compute(extents, result, value, tuple(map(sources.get, value.tensors))))

        def lowered(term):
            if isinstance(term, Read):
                return Read(buffers[term.tensor].name, term.index)
            if term not in held:
                held[term] = term.rebuilt(tuple(map(lowered, term.children)), term.indices)
                if isinstance(term, Reduction):
                    axes, name = sorted(term.free), namer("sum")
                    shape = tuple(schedule.stage.extents[axis] for axis in axes)
                    body.append(sources.setdefault(name, Buffer(name, "local", DType.F32, shape)))
                    at = tuple(map(Index.of, axes))
                    store(Access(sources[name], at), axes, held[term])
                    held[term] = Read(name, at)
            return held[term]

        for tensor, at, term in schedule.stage.stores:
            store(Access(buffers[tensor], at), schedule.stage.loops, lowered(term))
        return Lowered(tuple(body))

    def record(self, schedule):
        return ScheduleTrace(outlines_of(schedule.stage), ((),), False, {}, (), (), False)

    def replay(self, trace, stage, blocks):
        return Untiled(stage)

    def describe(self, schedule):
        stage = schedule.stage
        return {"axes": stage.extents, "blocks": {}, "order": [*stage.loops], "instructions": []}

    def profile(self, kernel, exact):
        time_us = ToyBackend(self.target).estimate_us(kernel.body)
        return Profile(time_us, {"core": time_us}, len(kernel.body), ())


BACKENDS.register("toy", ToyBackend)
SCHEDULERS.register("toy", ToyScheduler)


@pytest.fixture
def toy(tmp_path):
    (tmp_path / "toy.toml").write_text('backend = "toy"\nname = "toy"\nghz = 2\n')
    return tmp_path / "toy.toml"


def mixed(x: "f32[12, 40]", a: "f32[40, 3]", b: "f32[3, 40]"):
    scores = x @ (a @ b)
    weights = np.exp(scores - scores.max(1, keepdims=True))
    return weights / weights.sum(1, keepdims=True)


def test_a_program_is_rewritten_proved_cached_and_run(toy, tmp_path):
    result = tilewright.optimize(mixed, target=toy)
    report = result.report
    assert report["verdict"] == "proved" and report["proof"]["kernel"] > 0
    assert report["rewrites"] and report["floor_us"] < report["time_us"] < report["baseline_us"]
    arrays = [np.random.default_rng(0).random(s, "f") for s in ((12, 40), (40, 3), (3, 40))]
    np.testing.assert_allclose(result(*arrays), mixed(*arrays), rtol=1e-4)
    result.save(tmp_path / "out")
    assert (tmp_path / "out/kernel.toy").read_text().startswith("kernel mixed(x, a, b)")
    assert tilewright.optimize(mixed, target=toy).report["cached"]


def test_a_scheduler_that_lowers_wrongly_gets_no_kernel(toy, monkeypatch):
    lower = ToyScheduler.lower
    monkeypatch.setattr(ToyScheduler, "lower", lambda *given: Lowered(lower(*given).body[:-1]))
    with pytest.raises(tilewright.NoProvedKernel):
        tilewright.optimize(mixed, target=toy, cache=False)


def logarithm(x: "f32[8]"):
    return np.log(x)


def test_a_function_that_it_lacks_is_named(toy):
    with pytest.raises(tilewright.InputError, match="toy has no instruction for log"):
        tilewright.optimize(logarithm, target=toy)


def test_an_unknown_back_end_is_a_fault_of_the_file(toy):
    toy.write_text('backend = "abacus"')
    with pytest.raises(tilewright.InputError, match="backend: 'abacus' is not defined"):
        tilewright.optimize(logarithm, target=toy)
