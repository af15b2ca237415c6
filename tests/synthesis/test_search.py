import json

import numpy as np
import pytest
import z3
from support.accuracy import assert_as_accurate_as_its_source
from support.kernels import assert_matches_numpy, example, graph_of, source_of
from support.random_programs import varied_program

from tilewright.hardware.ir.interpreter import execute
from tilewright.hardware.ir.kernel import calls
from tilewright.program.errors import InputError
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.errors import NoProvedKernel
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.ranking import ranking
from tilewright.synthesis.results.winner import Winner
from tilewright.synthesis.search import search
from tilewright.verifier.verdicts import Unknown

SOURCE = example("rmsnorm_matmul", M=1024, K=512, N=256)


@pytest.fixture(scope="module")
def winner(trn1):
    return search(read_source(SOURCE).graph, trn1, Policy(budget=600))


def test_the_winner_lies_between_the_floor_and_the_baseline(winner, trn1):
    report = winner.report
    assert report["floor_us"] <= report["time_us"] < 0.8 * report["baseline_us"]
    assert (report["verdict"], report["search"]["stop"]) == ("proved", "exhausted")
    assert report["float_gate"]["passed"]
    assert_matches_numpy(SOURCE, Winner.from_json(winner.to_json()).kernel, trn1)


def test_every_proof_file_is_unsatisfiable_on_its_own(winner):
    index = json.loads(winner.proofs["index.json"])["queries"]
    assert {entry["layer"] for entry in index} >= {"kernel"}
    assert len(index) == winner.report["proof"]["queries"]
    for entry in index:
        fresh = z3.Solver()
        fresh.from_string(winner.proofs[entry["file"]])
        assert fresh.check() == z3.unsat


def test_a_spent_budget_still_gives_a_proved_kernel(trn1):
    hurried = search(read_source(SOURCE).graph, trn1, Policy(budget=1e-9))
    assert hurried.report["search"]["stop"] == "budget"
    assert_matches_numpy(SOURCE, hurried.kernel, trn1)


def test_nothing_unproved_is_returned(trn1, monkeypatch):
    monkeypatch.setattr(ranking, "validate", lambda *_: Unknown("the solver gave up"))
    with pytest.raises(NoProvedKernel, match="the solver gave up"):
        search(graph_of("x: f32[4, 4]", "x + 1"), trn1, Policy())


def test_a_function_that_would_leave_its_range_is_avoided(trn1):
    found = search(graph_of("x: f32[128, 512]", "x / (2 + np.exp(x))"), trn1, Policy())
    assert not execute(found.kernel, trn1, [np.full((128, 512), 60.0)]).out_of_range


def test_a_range_that_cannot_be_avoided_is_a_precondition(trn1):
    report = search(graph_of("x: f32[4, 4]", "np.sin(x)"), trn1, Policy()).report
    assert report["preconditions"] == ["sin is only given -3.14 to 3.14"]


@pytest.mark.parametrize(
    ("arguments", "result", "cause"),
    [
        ("x: f32[4, 4]", "np.cos(x + 1) * 2", "trn1 has no instruction for cos"),
        ("x: i64[4]", "x", "cannot store i64[4]"),
        ("x: f32[4]", "x.astype(np.int32)", "cannot cast f32 to i32"),
    ],
)
def test_what_the_target_lacks_is_refused_by_name(trn1, arguments, result, cause):
    with pytest.raises(InputError) as error:
        search(read_source(source_of(arguments, result)).graph, trn1, Policy())
    assert error.value.code == "unsupported_on_target"
    assert cause in error.value.cause


@pytest.mark.parametrize("seed", range(8))
def test_random_programs_get_a_winner_with_numpys_values(trn1, seed):
    source = varied_program(seed)
    winner = search(read_source(source).graph, trn1, Policy(budget=0.5, reproducible=True))
    assert not any("bug" in reason for reason in winner.report["search"]["dropped"])
    assert_as_accurate_as_its_source(source, winner.kernel, trn1)


def test_the_random_programs_cover_every_kind_of_operator():
    sources = "".join(map(varied_program, range(60)))
    kinds = " @ ", "einsum('abc,a", ".sum(axis=(0", ".max(", "cumsum", ".accumulate", "concatenate"
    assert all(kind in sources for kind in (*kinds, "np.pad", "-np.inf", "bf16", '"f16', ", t"))


def test_a_rounded_constant_is_read_as_the_instructions_and_reported(trn1):
    def found(scale):
        result = f"0.5 * x * (1 + np.tanh({scale} * (x + 0.044715 * x**3)))"
        winner = search(graph_of("x: f32[128, 512]", result), trn1, Policy())
        options = [call.options.get("op") for call in calls(winner.kernel.body)]
        readings = [line for line in winner.report["preconditions"] if "is read as" in line]
        return "gelu_apprx_tanh" in options, readings

    assert found("0.7978845608") == (True, ["0.7978845608 is read as sqrt(2 / pi)"])
    assert found("0.79788") == (False, [])
