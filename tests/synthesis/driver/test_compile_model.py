"""The job for a model. Each case runs on the interpreter and as a plan, against ONNX Runtime."""

import json
import os
import signal
import subprocess
import sys
from concurrent.futures import Future
from dataclasses import replace

import numpy as np
import pytest
from support.onnx_plans import MLP, MLP_WEIGHTS, normal, oracle, reloaded, save_model

from tilewright.program.frontends.numpy.entry import read_source
from tilewright.program.frontends.onnx.entry import read_model
from tilewright.program.interpreter.graph import interpret
from tilewright.server.settings import read_settings
from tilewright.server.store.cache.sql import SqlCache
from tilewright.server.store.database import Database
from tilewright.synthesis.driver.compile import Compiled
from tilewright.synthesis.driver.compile_model import run_model_job
from tilewright.synthesis.driver.pool import Refused, SearchPool
from tilewright.synthesis.plans.buffers import allocate
from tilewright.synthesis.plans.execution import run_plan
from tilewright.synthesis.plans.plan import Launch
from tilewright.synthesis.policy import Policy

QUICK = Policy("heuristic")


class Watched(SearchPool):
    """Notes each search that is no cache hit, and refuses the graphs that it is told to."""

    def __init__(self, database, refuses=lambda graph: False):
        super().__init__("trn1", database and SqlCache(database), read_settings().child_limits)
        self.refuses, self.searches = refuses, []

    def ask(self, program, policy):
        if self.refuses(program.graph):
            future = Future()
            future.set_result(Refused("no_proved_kernel", "told to refuse"))
        else:
            future = super().ask(program, policy)
        if isinstance(future.result(), Refused) or not future.result().report["cached"]:
            self.searches.append(policy)
        return future


@pytest.fixture
def database():
    with Database(read_settings()) as opened:
        yield opened


@pytest.fixture
def planned(tmp_path, database):
    """Plans a model, and checks the interpreter, the plan and its saved form against the oracle."""

    def plan(text, weights, inputs, policy=QUICK, pool=None, dims=None, **options):
        path = save_model(tmp_path / "model.onnx", text, weights, **options)
        model, arrays = read_model(path, dims or {}), list(inputs.values())
        compiled = run_model_job(model, policy, pool or Watched(database))
        for results in (
            interpret(model.program.graph, model.arguments(arrays)),
            run_plan(compiled.plan, compiled.target, arrays).arrays,
            run_plan(reloaded(compiled), compiled.target, arrays).arrays,
        ):
            for found, wanted in zip(results, oracle(path, inputs), strict=True):
                assert found.shape == wanted.shape
                np.testing.assert_allclose(found, wanted, rtol=1e-4, atol=1e-5, equal_nan=False)
        return compiled

    return plan


def plan_mlp(planned, **options):
    return planned(MLP, MLP_WEIGHTS, {"x": normal(4, 6)}, dims={"batch": 4}, **options)


def test_equal_layers_cost_one_search_and_other_weights_none(planned):
    pool = Watched(None)
    report = plan_mlp(planned, pool=pool).report
    (kernel,) = report["kernels"]
    assert (kernel["count"], len(pool.searches), report["covered"]) == (2, 1, 1)
    assert report["time_us"] == 2 * kernel["time_us"]
    plan_mlp(planned)
    assert plan_mlp(planned, seed=5).report["cached"]


def test_a_kernel_is_never_given_its_argument_to_write(planned):
    plan = plan_mlp(planned).plan
    buffers = allocate(plan).of
    for step in (step for step in plan.steps if isinstance(step, Launch)):
        assert not {buffers.get(t) for t in step.reads} & {buffers[t] for t in step.writes}


def test_a_row_that_is_masked_whole_gives_zeros_and_no_nan(planned):
    text = """
    attend (float[2, 4, 8] q, float[2, 8, 4] k, float[2, 4, 8] v, int64[2, 4, 4] mask)
        => (float[2, 4, 8] y) {
        seen = Cast <to = 9> (mask)
        bias = Where(seen, zero, lowest)
        scores = MatMul(q, k)
        masked = Add(scores, bias)
        p = Softmax <axis = -1> (masked)
        lost = IsNaN(p)
        safe = Where(lost, zero, p)
        y = MatMul(safe, v)
    }"""
    mask = np.tril(np.ones((2, 4, 4), np.int64))
    mask[0, :, :2] = 0  # padded on the left, so the first two rows see nothing
    inputs = {"q": normal(2, 4, 8), "k": normal(2, 8, 4), "v": normal(2, 4, 8), "mask": mask}
    report = planned(text, {"zero": np.float32(0), "lowest": np.float32(-np.inf)}, inputs).report
    assert [op["op"] for op in report["host_ops"]] == ["Cast"]
    assert len(report["kernels"]) == 1


def test_zero_padding_is_not_the_padding_of_a_maximum(planned):
    text = """
    pool (float[1, 1, 4, 4] x) => (float[1, 1, 2, 2] y, float[1, 1, 2, 2] z) {
        padded = Pad(x, widths)
        y = MaxPool <kernel_shape = [3, 3], strides = [3, 3]> (padded)
        z = MaxPool <kernel_shape = [3, 3], strides = [3, 3], pads = [1, 1, 1, 1]> (x)
    }"""
    x = np.full((1, 1, 4, 4), -1, np.float32)
    compiled = planned(text, {"widths": np.array([0, 0, 1, 1] * 2)}, {"x": x})
    y, z = run_plan(compiled.plan, compiled.target, [x]).arrays
    assert (y == 0).all() and (z == -1).all() and not compiled.report["host_ops"]


def test_batch_norm_is_part_of_its_convolution(planned):
    text = """
    block (float[1, 3, 6, 6] x) => (float[1, 4, 6, 6] y) {
        c = Conv <pads = [1, 1, 1, 1]> (x, w)
        n = BatchNormalization(c, gain, shift, mean, variance)
        y = Relu(n)
    }"""
    weights = {"w": (4, 3, 3, 3), "gain": (4,), "shift": (4,), "mean": (4,)}
    compiled = planned(text, weights | {"variance": normal(4) ** 2}, {"x": normal(1, 3, 6, 6)})
    assert compiled.report["plan"]["launches"] == 1
    assert "sqrt" not in next(iter(compiled.sources.values()))


def test_results_may_be_inputs_weights_and_views(planned):
    text = """
    odd (float[2, 3] x) => (float[2, 3] same, float[3] twice, float[6] flat, float[3, 2] turned) {
        same = Identity(x)
        twice = Add(w, w)
        flat = Reshape(x, six)
        turned = Transpose(x)
    }"""
    report = planned(text, {"w": (3,), "six": np.array([6])}, {"x": normal(2, 3)}).report
    assert (report["plan"]["launches"], report["plan"]["copies_removed"]) == (1, 1)


def test_what_has_no_kernel_is_listed_and_not_counted_as_covered(planned):
    text = """
    det (float[5, 3, 3] x, int64[2] picks) => (float[2] y) {
        all = Det(x)
        y = Gather(all, picks)
    }"""
    report = planned(text, {}, {"x": normal(5, 3, 3), "picks": np.array([4, -2])}).report
    assert [op["op"] for op in report["host_ops"]] == ["Det", "Gather"]
    assert all(op["reason"] for op in report["host_ops"]) and report["covered"] == 0


def test_an_opaque_operator_of_two_matrices_weighs_as_their_product(planned):
    text = "q (float[1, 1, 3, 8] x) => (float[1, 1, 5, 8] y) { y = GridSample(x, w) }"
    (step,) = planned(text, {"w": (1, 5, 8, 2)}, {"x": normal(1, 1, 3, 8)}).report["host_ops"]
    assert step["operations"] == 2 * 3 * 8 * (5 * 2)


def test_a_huge_expansion_is_never_allocated(tmp_path, database):
    text = """
    wide (float[32768] x) => (float[32768, 32768] all, float[32768] y) {
        all = Expand(w, shape)
        picked = Slice(all, start, end)
        row = Squeeze(picked, start)
        y = Add(x, row)
    }"""
    sizes = {"shape": np.array([32768] * 2), "start": np.array([0]), "end": np.array([1])}
    model = read_model(save_model(tmp_path / "wide.onnx", text, sizes | {"w": (32768,)}))
    files = run_model_job(model, QUICK, Watched(database)).files
    assert len(files["weights.bin"]) == 2 * 32768 * 4


def test_large_integers_stay_exact(planned):
    text = "count (int64[3] x) => (int64[3] y) { y = Add(x, x) }"
    x = np.array([2**24 + 1, -(2**60) - 3, 7])
    compiled = planned(text, {}, {"x": x})
    assert (run_plan(compiled.plan, compiled.target, [x]).arrays[0] == 2 * x).all()


def test_a_refused_region_is_split_and_only_the_culprit_goes_to_the_host(planned, home):
    def has_maximum(graph):
        return any(getattr(node.operator, "function", "") == "maximum" for node in graph.nodes)

    with Database(read_settings()) as database:
        first = plan_mlp(planned, pool=Watched(database, has_maximum))
        again = plan_mlp(planned, pool=(pool := Watched(database, has_maximum)))
    hosted = [(op["op"], op["reason"]) for op in first.report["host_ops"]]
    assert hosted == [("Relu", "told to refuse")] * 2 and first.report["split"]
    assert first.report["covered"] == pytest.approx(13 / 14)
    assert not pool.searches and again.report["kernels"] == first.report["kernels"]


@pytest.mark.parametrize(("budget", "searched"), [(0.001, False), (None, True)])
def test_a_rerun_searches_nothing_and_gives_the_same_plan(planned, database, budget, searched):
    first = plan_mlp(planned, policy=Policy(budget=budget))
    assert [kernel["searched"] for kernel in first.report["kernels"]] == [searched]
    assert first.report["search"]["stop"] == ("exhausted" if searched else "budget")
    again = plan_mlp(planned, policy=Policy(budget=budget), pool=(seen := Watched(database)))
    assert not seen.searches and again.report["cached"]
    plans = [json.loads(compiled.files["plan.json"]) for compiled in (first, again)]
    assert all(plans[0][part] == plans[1][part] for part in ("steps", "kernels", "weights"))


def test_the_budget_is_shared_by_what_each_search_may_gain(planned, database):
    class Unsearched(Watched):
        """Every kernel takes as many microseconds above its floor as its result has elements."""

        def ask(self, program, policy):
            self.searches += [policy.budget] * (policy.strategy == "profile")
            quick = replace(policy, strategy="heuristic", budget=None)
            report = (future := SearchPool.ask(self, program, quick)).result().report
            report["time_us"] = report["floor_us"] + program.graph.outputs[0].type.size
            return future

    text = """two (float[4,8] x) => (float[4,4] z) { y = MatMul(x, v)  z = MatMul(y, w) }"""
    weights, policy = {"v": normal(8, 12), "w": normal(12, 4)}, Policy(budget=40, reproducible=True)
    planned(text, weights, {"x": normal(4, 8)}, policy, pool := Unsearched(database))
    assert pool.searches == [30, 10]


def test_a_process_serves_many_searches_and_a_lost_one_is_replaced(scaled_source):
    program = read_source(scaled_source.encode(), file="scaled.py")
    with SearchPool("trn1", None, read_settings().child_limits, processes=1) as pool:
        assert isinstance(pool.ask(program, QUICK).result(), Compiled)
        ((child, _),) = pool._children.values()
        os.kill(child.process.pid, signal.SIGKILL)
        assert isinstance(pool.ask(program, Policy("heuristic", 5)).result(), Compiled)
        ((child, _),) = pool._children.values()
    assert child.process.poll() is not None


def test_a_process_of_the_pool_dies_with_its_parent(scaled_file):
    script = f"""
import os
from tilewright.api.models import local_pool
from tilewright.program.files import read_file
from tilewright.synthesis.policy import Policy
with local_pool("trn1", False, 1) as pool:
    pool.ask(read_file({str(scaled_file)!r}), Policy("heuristic")).result()
    print(next(iter(pool._children.values()))[0].process.pid, flush=True)
    os._exit(0)
"""
    # The child inherits stderr, so this returns only once it has gone too.
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, timeout=120)
    assert int(done.stdout) and not done.stderr
