"""`cache measured` reranks a winner, and each time in a report says how it was obtained."""

import json
import re

import pytest
from support.devices import script_in
from support.onnx_plans import MLP, MLP_WEIGHTS, save_model
from support.openapi import report_faults

import tilewright
from tilewright.cli.output.summary import print_summary
from tilewright.hardware.backend import load_target
from tilewright.program.frontends.numpy import read_source
from tilewright.server.store import runs
from tilewright.server.store.cache.sql import SqlCache
from tilewright.server.store.outcomes import queued_job, success_of
from tilewright.synthesis.driver.compile import Job, from_cache, run_job
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.results import reranking
from tilewright.synthesis.results.headline import Headline
from tilewright.synthesis.results.measured import part_us, plan_as_measured
from tilewright.synthesis.results.recheck import Rejected

SOURCE = """
def chain(x: "f32[64, 4]", a: "f32[4, 64]", b: "f32[64, 4]"):
    return (x @ a) @ b
"""
WRONG, FAILED = {"status": "wrong", "detail": "off"}, {"status": "failed", "detail": "no core"}


def timed(us):
    return {"status": "timed", "time_us": us}


def times_for(folder, *outcomes):
    """As the folder's script would write them: for each kernel, those of its first candidates."""
    with script_in(folder) as script:
        kernels = [
            {"name": trial.name, "key": trial.key}
            | {
                "candidates": [
                    {"id": c.id} | o for c, o in zip(trial.candidates, own, strict=False)
                ]
            }
            for trial, own in zip(script.TRIALS, outcomes, strict=False)
        ]
    times = {"format": script.FORMAT, "version": 1, "target": script.TARGET, "kernels": kernels}
    (folder / "times.json").write_text(json.dumps(times))
    return folder / "times.json"


@pytest.fixture(scope="module")
def searched(tmp_path_factory):
    """Its last candidate is the baseline, which has none of the winner's rewrites."""
    job = Job(read_source(SOURCE), load_target("trn1"), Policy("heuristic", tune_baseline=True))
    compiled, folder = run_job(job, None), tmp_path_factory.mktemp("measured")
    tilewright.Result(compiled).save(folder)
    assert [c["baseline"] for c in compiled.report["candidates"]] == [False, True]
    assert compiled.report["rewrites"]
    return compiled, folder


@pytest.fixture
def measured(searched, sqlite, command):
    """Gives the status, what became of the winner, and the next hit."""
    (compiled, folder), cache = searched, SqlCache(sqlite)
    cache.keep(compiled.winner, compiled.job.target, "chain")

    def measured(*outcomes):
        status, told = command("cache", "measured", times_for(folder, outcomes))
        return status, told["kernels"][0], from_cache(compiled.job, cache)

    return measured


def test_the_fastest_on_the_device_is_returned_with_its_own_proofs(searched, measured, tmp_path):
    before = searched[0]
    status, told, after = measured(timed(50), timed(40))
    assert (status, told["first"], told["time_us"]) == (0, "candidates/2.py", 40)
    assert after.candidates["candidates/1.py"] == before.candidates["candidates/2.py"]
    assert (after.report["rewrites"], after.report["candidates"][0]["gated"]) == ([], True)
    line = Headline.of(after.report)
    assert (line.time, line.baseline_us, line.baseline_timing) == (
        "40.0 us measured",
        40,
        "measured",
    )
    tilewright.Result(after).save(tmp_path)
    checked = tilewright.check(tmp_path)
    assert checked and checked.steps == 0

    again = measured(timed(30))[2]  # the script is that of the old ranking
    assert (
        again.source == before.source and again.winner.proofs.keys() == before.winner.proofs.keys()
    )
    assert [candidate["time_us"] for candidate in again.report["candidates"]] == [30, 40]


def test_what_was_not_timed_is_still_called_simulated(searched, measured, sqlite, api, capsys):
    before, after = Headline.of(searched[0].report), measured(timed(999), FAILED)[2]
    assert [c["timing"] for c in after.report["candidates"]] == ["measured", "simulated"]
    assert Headline.of(after.report).speedup == before.speedup
    assert report_faults(after.report) == []
    print_summary(after.report, ("", ""))
    run, client = runs.record(sqlite, queued_job(after.job), success_of(after)), api(sqlite)
    pages = [client.get(f"/runs/{run.id}{tab}") for tab in ("", "/search", "/compare", "/timeline")]
    assert all(page.is_success for page in pages)
    for text in (capsys.readouterr().out, re.sub("<[^>]*>", "", pages[0].text)):
        for us in (before.baseline_us, before.floor_us):
            assert re.search(rf"{us:.1f}\s[uµ]s simulated", text)


def test_a_wrong_candidate_is_dropped_and_a_winner_without_any_is_removed(measured):
    status, told, after = measured(timed(9), WRONG)
    assert (status, [one["file"] for one in told["dropped"]]) == (0, ["candidates/2.py"])
    assert list(after.candidates) == ["candidates/1.py"]
    status, told, after = measured(WRONG)
    assert (status, told["outcome"], after) == (1, "removed", None)


def test_a_kernel_that_is_not_proved_again_does_not_come_first(searched, measured, monkeypatch):
    monkeypatch.setattr(reranking, "recheck", lambda *_: Rejected("it is not proved"))
    _, told, after = measured(timed(50), timed(40))
    assert (after.source, after.report["time_us"]) == (searched[0].source, 50)
    assert told["dropped"][0]["detail"] == "it is not proved"


def test_a_device_that_ran_nothing_changes_nothing(searched, measured):
    status, told, after = measured(FAILED, FAILED)
    assert (status, told["outcome"]) == (1, "untimed")
    assert after.report == searched[0].report | {"cached": True}


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("12.5", "NaN", "kernels[0].candidates[0].time_us"),
        ("12.5", "null", "has no time_us"),
        ("12.5", "12,5", "times.json:1:"),
        ('"version": 1', '"version": 2', "Upgrade"),
        ("trn1", "mine", "--target"),
        ("trn1", "trn1", "the cache does not have it"),
    ],
)
def test_bad_times_are_explained(searched, home, command, old, new, words):
    file = times_for(searched[1], [timed(12.5)])
    file.write_text(file.read_text().replace(old, new), "utf-16")
    status, told = command("cache", "measured", file)
    assert status == 2 and words in told["error"]["detail"]


def test_a_model_is_measured_by_its_kernels(home, command, tmp_path):
    model, out = save_model(tmp_path / "mlp.onnx", MLP, MLP_WEIGHTS), tmp_path / "out"
    words = "optimize", model, "--dim", "batch=4", "--strategy", "heuristic", "--out", out
    before = command(*words)[1]
    assert command("cache", "measured", times_for(out, [timed(70)]))[0] == 0
    line = Headline.of(after := command(*words)[1])
    assert report_faults(after) == []
    assert (line.timing, line.time_us, line.simulated_us) == ("measured", 140, before["time_us"])
    assert (line.baseline_timing, line.baseline_us) == ("simulated", before["baseline_us"])


def test_a_plan_never_adds_measured_times_to_simulated_ones():
    other = {"count": 2, "time_us": 3, "baseline_us": 4}
    own = {"count": 1, "time_us": 90, "baseline_us": 99, "timing": "measured", "simulated": other}
    report = plan_as_measured({"timing": "simulated", "kernels": [own, other]})
    assert (report["timing"], report["time_us"], report["baseline_us"]) == ("simulated", 9, 12)
    assert [kernel["timing"] for kernel in report["kernels"]] == ["measured", "simulated"]
    assert [part_us(kernel, report) for kernel in report["kernels"]] == [3, 6]
