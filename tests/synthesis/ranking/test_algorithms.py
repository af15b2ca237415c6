"""Convolution algorithms compete in a search, and the report says how each fared."""

import numpy as np
import pytest
from starlette.testclient import TestClient
from support.kernels import graph_of, source_of
from support.pipeline import partitioner_of

import tilewright
from tilewright.cli.output.summary import print_summary
from tilewright.hardware.backend import load_target
from tilewright.hardware.ir.interpreter import execute
from tilewright.program.frontends.numpy import read_source
from tilewright.server.app import create_app
from tilewright.server.settings import Settings
from tilewright.server.store import runs
from tilewright.server.store.database import Database
from tilewright.server.store.outcomes import queued_job, success_of
from tilewright.server.web.service import Service
from tilewright.synthesis.context.context import opened
from tilewright.synthesis.convolution.propose import Proposer
from tilewright.synthesis.driver.compile import Job, run_job
from tilewright.synthesis.fusion.search import scored
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.ranking.baseline import Baseline
from tilewright.synthesis.ranking.ranking import Ranking
from tilewright.synthesis.results.recheck import recheck
from tilewright.synthesis.results.report import Findings, winner_of
from tilewright.synthesis.results.winner import Winner
from tilewright.synthesis.rewrites.explore import Variant
from tilewright.synthesis.schedulers.cpu.scheduler import CpuScheduler
from tilewright.synthesis.search import search

STEM = "x: f32[1, 3, 40, 40], w: f32[32, 3, 5, 5]", "ops.conv(x, w, stride=2)"


def by_loops(x, w, stride):
    size = [(n - taps) // stride + 1 for n, taps in zip(x.shape[2:], w.shape[2:], strict=True)]
    result = np.zeros((len(x), len(w), *size))
    for row, column in np.ndindex(*size):
        window = x[:, :, row * stride :, column * stride :][:, :, : w.shape[2], : w.shape[3]]
        result[:, :, row, column] = np.tensordot(window, w, [(1, 2, 3), (1, 2, 3)])
    return result


def test_im2col_wins_with_few_channels_and_its_filters_are_prepared(tmp_path):
    (path := tmp_path / "stem.py").write_text(source_of(*STEM))
    found = tilewright.optimize(path, const=["w"], strategy="heuristic", cache=False)
    first, second = found.report["algorithms"]
    assert [(one["name"], one["chosen"]) for one in (first, second)] == [
        ("im2col", True),
        ("direct", False),
    ]
    assert first["time_us"] == found.report["time_us"] < second["time_us"]
    assert first["workspace_bytes"] == 39 * 3 * 5 * 18 * 4  # the image's matrix, not the filters'
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(n.shape, np.float32) for n in graph_of(*STEM).inputs)
    np.testing.assert_allclose(found(x, w), by_loops(x, w, 2), atol=1e-3)


@pytest.mark.usefixtures("home")
def test_an_algorithm_past_the_workspace_limit_is_dropped_and_shown_so(trn1, capsys):
    job = Job(read_source(source_of(*STEM)), trn1, Policy("heuristic", workspace_limit=20_000))
    outcome = run_job(job, None)
    chosen, dropped = outcome.report["algorithms"]
    assert (chosen["name"], dropped["name"], dropped["time_us"]) == ("direct", "im2col", None)
    assert chosen["workspace_bytes"] <= 20_000 < dropped["workspace_bytes"]
    reason = "it needs more workspace than the limit"
    print_summary(outcome.report, ("", ""))
    assert f"im2col was dropped: {reason}" in capsys.readouterr().out
    with Database(Settings()) as database:
        run = runs.record(database, queued_job(job), success_of(outcome))
        app = create_app(Service(Settings(), database, lambda: None, lambda: False))
        page = TestClient(app, "http://localhost:8000").get(f"/runs/{run.id}")
    assert f"<td>{reason}</td>" in page.text


def test_a_plain_1_x_1_convolution_is_a_matmul_with_no_workspace(trn1):
    graph = graph_of("x: f32[2, 8, 4, 4], w: f32[8, 8, 1, 1]", "ops.conv(x, w)")
    report = search(graph, trn1, Policy("heuristic")).report
    chosen = report["algorithms"][0]
    assert (chosen["name"], chosen["chosen"], chosen["workspace_bytes"]) == ("matmul", True, 0)
    assert sorted(report["stages"][0]["axes"].values()) == [2, 8, 8, 16]


def test_a_native_winograd_kernel_is_right_and_is_proved_again_from_its_record():
    graph = graph_of("x: f32[2, 6, 1, 9], w: f32[5, 6, 1, 3]", "ops.conv(x, w)")
    cpu = load_target("cpu", threads=1)
    proposals = Proposer(Variant(graph), CpuScheduler.convolution_costs(cpu)).proposals(
        reach=np.inf
    )
    proposal = next(one for one in proposals if one.name == "winograd")
    with opened(cpu, Policy("heuristic")) as context:
        partition = partitioner_of(cpu)(proposal.variant.graph, proposal.cuts)
        ranking = Ranking(graph, context)
        assert ranking.enter_quickly(scored(proposal.variant, partition, True, ranking.scheduler))
        findings = Findings(ranking, Baseline(1.0, "none"), [ranking.source], "heuristic")
        stored = winner_of(graph, findings).to_json()
    fresh = recheck(graph, Winner.from_json(stored), cpu)
    assert [one["name"] for one in fresh.report["algorithms"]] == ["winograd"]
    assert fresh.report["proof"]["rewrites"] == 2 and fresh.report["float_gate"]["passed"]
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(node.shape, np.float32) for node in graph.inputs)
    (found,) = execute(fresh.kernel, cpu, [x, w]).outputs
    np.testing.assert_allclose(found, by_loops(x, w, 1), atol=1e-4)
