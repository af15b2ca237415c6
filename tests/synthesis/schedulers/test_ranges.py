"""One kernel is right at every size of its ranges, and one that is not is never proved."""

import random
from dataclasses import replace

import numpy as np
import pytest
from support.cpu_kernels import random_assembly
from support.kernels import example
from support.pipeline import scheduler_of
from support.ranged_programs import arguments_at, numpy_value, ranged_program
from support.sanitizers import sanitized_program

import tilewright
from benchmarks.mutants import at_one_size
from tilewright.hardware.cpu.host import host_target
from tilewright.hardware.ir.instances import kernel_at
from tilewright.hardware.ir.interpreter import execute
from tilewright.hardware.ir.kernel import Small
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.sizes import guessing
from tilewright.synthesis.fusion.cuts import cuttable
from tilewright.synthesis.fusion.search import fits_workspace
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.results.recheck import recheck
from tilewright.synthesis.results.winner import Winner
from tilewright.synthesis.schedulers.cpu import small_calls
from tilewright.synthesis.search import search
from tilewright.verifier.proving import validate
from tilewright.verifier.verdicts import Proved

TOPS = {"M": 150, "N": 70}
RANGES = {name: f"1:{top}" for name, top in TOPS.items()}


def drawn_sizes(seed):
    """The corners, and some between."""
    rng = random.Random(seed)
    corners = [{"M": m, "N": n} for m in (1, TOPS["M"]) for n in (1, TOPS["N"])]
    return corners + [{name: rng.randint(2, top) for name, top in TOPS.items()} for _ in range(3)]


@pytest.mark.parametrize(
    ("target", "seed"),
    [*(("cpu", n) for n in (2, 5, 6, 7, 10, 13)), *(("trn1", n) for n in (2, 5, 8, 13))],
)
def test_a_random_program_is_numpys_at_every_size(target, seed, tmp_path):
    source, shapes = ranged_program(seed)
    (path := tmp_path / "f.py").write_text(source)
    result = tilewright.optimize(path, target=target, dims=RANGES, strategy="heuristic")
    assert result.report["verdict"] == "proved"
    for sizes in drawn_sizes(seed):
        arguments = arguments_at(shapes, sizes)
        wanted = numpy_value(source, arguments)
        np.testing.assert_allclose(result(*arguments), wanted, rtol=2e-4, atol=2e-5, err_msg=source)


def test_random_kernels_stay_inside_their_buffers_at_every_size(tmp_path):
    target, calls = replace(host_target(1), threads=3), []
    for seed in range(20, 28):
        graph = read_source(ranged_program(seed)[0], dims=RANGES).graph
        kernel = random_assembly(graph, target, random.Random(seed)).kernel
        calls += [(kernel, sizes) for sizes in drawn_sizes(seed)]
    done = sanitized_program(calls, target, tmp_path)(*range(len(calls)))
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize("name", ["cpu", "trn1"])
def test_a_kernel_that_is_wrong_at_one_size_is_not_proved(name, trn1, solver):
    dims = {"M": "1:600", "K": 40, "N": 24}
    graph = read_source(example("ragged_matmul"), dims=dims).graph
    if name == "cpu":
        target = replace(host_target(1), threads=2)
        kernel = random_assembly(graph, target, random.Random(3)).kernel
    else:
        winner = search(graph, target := trn1, Policy("heuristic"))
        kernel, graph = winner.kernel, winner.variant
    (dim,), refused = kernel.dims, 0

    def is_right(mutant, size):
        sizes = {dim.name: size}
        arguments = [np.ones(b.shape, np.float32) for b in kernel_at(kernel, sizes).arguments]
        (got,) = execute(kernel_at(mutant, sizes), target, arguments).outputs
        return np.allclose(got, arguments[0] @ arguments[1])

    assert isinstance(validate(kernel, graph, target, solver), Proved)
    for size in (1, 129, 437, 600):
        for mutant in at_one_size(kernel, dim, size):
            assert is_right(mutant, 150)
            if not is_right(mutant, size):
                refused += 1
                assert not isinstance(validate(mutant, graph, target, solver), Proved), size
    assert refused >= 4
    beyond = next(at_one_size(kernel, dim, 601))
    assert isinstance(validate(beyond, graph, target, solver), Proved)


def test_small_calls_get_a_body_that_is_proved_stored_and_chosen(tmp_path, monkeypatch, solver):
    monkeypatch.setattr(small_calls, "crossover", lambda *_: 20 * 24)  # timing would leave it open
    (path := tmp_path / "f.py").write_text('def f(a: "f32[M, K]", b: "f32[K, N]"): return a @ b')
    result = tilewright.optimize(
        path, target="cpu", dims={"M": "1:900", "K": 40, "N": 24}, budget=9
    )
    winner, target = result._compiled.winner, result._compiled.job.target
    assert result.report["sizes"]["small_elements"] == 480 and "<= 480" in result.source
    stored = Winner.from_json(winner.to_json())
    assert [stored.kernel.choice({"M": rows}) for rows in (1, 20, 21, 900)] == [1, 1, 0, 0]
    for rows in (1, 20, 21, 900):
        a, b = arguments_at({"a": ["M", 40], "b": [40, 24]}, {"M": rows})
        np.testing.assert_allclose(result(a, b), a @ b, atol=1e-4)
    calls = [(stored.kernel, {"M": rows}) for rows in (1, 20, 21)]
    assert sanitized_program(calls, target, tmp_path)(0, 1, 2).returncode == 0
    assert recheck(stored.source, stored, target).kernel.small.most == 480
    emptied = replace(winner.kernel, small=Small(480, ()))
    assert not isinstance(validate(emptied, winner.variant, target, solver), Proved)


@guessing()
def test_a_workspace_limit_holds_at_the_top_of_the_range(trn1):
    graph = read_source('def f(x: "f32[M, 8]"): return (x * x).sum(0)', dims={"M": "1:4:400"}).graph
    scheduler = scheduler_of(graph, trn1)
    partition, context = scheduler.partitioner(graph, cuttable(graph)), scheduler.context
    for limit, fits in ((400 * 8 * 4, True), (400 * 8 * 4 - 1, False)):
        assert (
            fits_workspace(partition, replace(context, policy=Policy(workspace_limit=limit)))
            == fits
        )


def test_a_stage_may_write_part_of_a_buffer_whose_size_it_does_not_use(tmp_path):
    (path := tmp_path / "f.py").write_text(
        "import numpy as np\n"
        "M = N = 4\n"
        'def f(x: "f32[M, 6]", y: "f32[N, 6]"):\n'
        "    return np.concatenate([x, y]).max(0)\n"
    )
    result = tilewright.optimize(path, target="cpu", dims=RANGES, strategy="heuristic")
    assert not any("bug" in reason for reason in result.report["search"]["dropped"])
