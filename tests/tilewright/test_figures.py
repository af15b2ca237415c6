"""Each figure covers what its label says, wherever it is shown, and an absent one stays absent."""

import html
import json
import re
from dataclasses import replace

import pytest
from starlette.testclient import TestClient
from support.openapi import report_faults

import tilewright
from tilewright.cli.commands.batch import print_table
from tilewright.cli.commands.explain import explanation, print_explanation
from tilewright.cli.output.model_summary import print_model_summary
from tilewright.cli.output.summary import print_summary
from tilewright.hardware.backend import Peaks, load_target
from tilewright.hardware.cpu import peaks
from tilewright.hardware.cpu.peaks import peaks_of
from tilewright.hardware.measure import contention
from tilewright.program.frontends.numpy import read_source
from tilewright.server.app import create_app
from tilewright.server.settings import Settings
from tilewright.server.store import batches
from tilewright.server.store.batches import NewEntry
from tilewright.server.store.database import Database
from tilewright.server.store.runs import MODEL, PROGRAM, QueuedRun, Success
from tilewright.server.web.service import Service
from tilewright.synthesis.driver import call_timing
from tilewright.synthesis.driver.batch_table import Row
from tilewright.synthesis.driver.call_child import timed_call, trial_inputs
from tilewright.synthesis.driver.children import Crashed, Stopped
from tilewright.synthesis.driver.model_report import with_call
from tilewright.synthesis.errors import Infeasible
from tilewright.synthesis.fusion.partition import Partitioner
from tilewright.synthesis.ranking import baseline
from tilewright.synthesis.results.figures import floor_entries, peaks_for
from tilewright.synthesis.results.headline import Headline

QUICK = {"strategy": "heuristic"}
ON_CPU = {"target": "cpu", "threads": 1, **QUICK}
CALL = {"time_us": 1000.0, "host_us": 900.0, "runs": 7, "busy": False}


def embedded(table: "f32[50, 8]", at: "i64[40]"):
    return table[at] * 2


def halved(table: "f32[50, 8]", at: "i64[40]"):
    return table[at // 2] * 2  # a processor leaves this division to the host


def shifted(table: "f32[50, 8]", at: "i64[40]"):
    return table[at // 2 + 49]


def beyond(table: "f32[50, 8]", at: "i64[40]"):
    return table[at // 2 + 50]


def tripled(x: "f32[4, 8]"):
    return x * 3


@pytest.fixture(scope="module")
def native():
    with pytest.MonkeyPatch.context() as patch:  # children see the other tests' load
        patch.setattr(contention, "is_busy", lambda threads: True)
        return tilewright.optimize(halved, **ON_CPU)


@pytest.fixture(scope="module")
def simulated():
    return tilewright.optimize(embedded, **QUICK)


@pytest.fixture
def shown(capsys, tmp_path):
    """The text of a report in each place, by the name of the place."""

    def texts(report):
        kind = MODEL if "kernels" in report else PROGRAM
        (print_model_summary if kind == MODEL else print_summary)(report, ("files", ""))
        found = {"summary": capsys.readouterr().out}
        print_table([Row.succeeded("f", report)], report["timing"])
        found["table"] = capsys.readouterr().out
        entry = NewEntry(
            "f", QueuedRun("", "f", report["target"], {}, b"", kind), Success(report, {})
        )
        with Database(settings := Settings(home=tmp_path)) as database:
            batch = batches.add(database, None, [entry], 1)[0]
            run = batches.entries(database, batch)[0][1].id
            app = create_app(Service(settings, database, lambda: None, lambda: False))
            pages = {"run": f"/runs/{run}", "list": "/", "batch": f"/batches/{batch}"}
            pages |= {"search": f"/runs/{run}/search"} if kind == PROGRAM else {}
            for name, path in pages.items():
                reply = TestClient(app, "http://localhost:8000").get(path).raise_for_status()
                found[name] = html.unescape(re.sub("<[^>]*>", " ", reply.text))
        return {name: " ".join(text.split()) for name, text in found.items()}

    return texts


def test_on_cpu_the_headline_is_a_whole_call(native, shown):
    report, (kernel,) = native.report, native.report["kernels"]
    assert report["time_us"] == report["call"]["time_us"] > report["call"]["host_us"] > 0
    assert report["kernels_us"] == kernel["time_us"]
    texts = shown(report)
    assert "us measured for a whole call" in texts["summary"] and "whole call" in repr(native)
    assert "for a whole call" in texts["run"] and "not timed" not in texts["run"]
    assert "estimated from measured peaks" in texts["summary"]


def test_a_plans_report_is_as_the_service_describes_it(native, simulated):
    assert report_faults(native.report) == report_faults(simulated.report) == []


def test_a_busy_machine_and_a_bug_are_shown(native, shown):
    search = native.report["search"] | {"busy": True, "bugs": ["KeyError at cuts.py:9"]}
    texts = shown(native.report | {"search": search})
    for place, busy in (("summary", "work took the cores"), ("run", "The machine was busy")):
        assert busy in texts[place] and "KeyError at cuts.py:9" in texts[place]


def test_a_speedup_counts_the_host_on_both_sides():
    kernels = {"time_us": 100.0, "kernels_us": 100.0, "baseline_us": 200.0}
    report = with_call(kernels, CALL)
    assert (report["time_us"], report["baseline_us"]) == (1000, 1100)


def test_a_cached_plan_is_not_called_again_and_keeps_its_searchs_time(native, monkeypatch):
    monkeypatch.setattr(contention, "is_busy", lambda threads: True)
    monkeypatch.setattr(call_timing, "ask_child", lambda *_: pytest.fail("it was timed again"))
    assert tilewright.optimize(halved, **ON_CPU).report == native.report | {"cached": True}


def test_a_call_on_a_busy_machine_does_not_answer_for_a_quiet_one(home, monkeypatch):
    replies = iter([CALL | {"busy": True}, CALL | {"time_us": 950.0}])
    monkeypatch.setattr(call_timing, "ask_child", lambda *_: next(replies))
    times = [tilewright.optimize(shifted, **ON_CPU).report["time_us"] for _ in range(3)]
    assert times == [1000, 950, 950]


@pytest.mark.parametrize(("fault", "words"), [(Crashed(), "crashed"), (Stopped("hung"), "hung")])
def test_a_call_that_crashes_or_hangs_costs_only_its_figure(shown, monkeypatch, fault, words):
    def ask_child(*_):
        raise fault

    monkeypatch.setattr(call_timing, "ask_child", ask_child)
    report = tilewright.optimize(beyond, **ON_CPU).report
    texts = shown(report)
    assert "time_us" not in report["call"] and words in texts["summary"] and words in texts["run"]


def test_made_up_indices_stay_inside_their_table(native, simulated):
    plan, target = simulated._compiled.plan, native._compiled.target
    at = next(trial_inputs(plan, [(1, 50)]))[1]
    assert len(set(at)) > 10 and 0 <= at.min() <= at.max() < 50
    plans = (tilewright.optimize(f, **QUICK)._compiled.plan for f in (shifted, beyond))
    only_zeros, never = (timed_call(plan, target) for plan in plans)
    assert only_zeros["runs"] and "Gather" in never["error"]


def test_a_simulated_time_says_what_it_leaves_out(simulated, shown, capsys):
    report = simulated.report
    print_explanation(explanation(simulated._compiled.plan, report), report)
    explained = capsys.readouterr().out
    for text in (*shown(report).values(), explained, repr(simulated)):
        assert "without 1 host step" in text
    assert Row.succeeded("f", report).untimed == "1 host step"


def test_a_short_time_in_a_table_is_not_zero(simulated, capsys):
    print_table([Row.succeeded("f", simulated.report | {"time_us": 0.03})], "simulated")
    assert " 0.03 " in capsys.readouterr().out


def test_a_plan_without_a_kernel_claims_nothing(shown):
    report = tilewright.optimize(shifted, **QUICK).report
    assert (report["verdict"], report["time_us"], report["covered"]) == ("no_kernel", None, 0)
    released = report | {"verdict": "proved", "time_us": 0, "baseline_us": 0, "covered": 1.0}
    for form in (report, released):
        assert Headline.of(form).time_us is None
        for text in shown(form).values():
            assert not re.search(r": proved|Proved|100%|\b0(\.0+)? [uµ]s", text), text


def test_a_baseline_that_was_never_built_is_absent(shown, monkeypatch):
    def unfused(*_):
        raise Infeasible("no time")

    monkeypatch.setattr(baseline, "unfused", unfused)
    report = tilewright.optimize(tripled, cache=False, **QUICK).report
    assert report["baseline_us"] is None
    for form in (report, report | {"baseline_us": report["time_us"]}):  # as 0.1.0 stored it
        texts = shown(form)
        assert "baseline none" in texts["summary"] and "no baseline was built" in texts["run"]
        assert "mean of 0 entries" in texts["batch"] and "baseline floor" not in texts["search"]
        assert Row.succeeded("f", form).speedup is None and "1.00" not in texts["table"]


def test_a_model_has_no_baseline_if_a_kernel_has_none(simulated, shown, monkeypatch):
    of = Headline.of
    with monkeypatch.context() as patch:
        patch.setattr(Headline, "of", lambda report: replace(of(report), baseline_us=None))
        report = tilewright.optimize(embedded, **QUICK).report
    assert report["baseline_us"] is None and "that of 1 kernel" in shown(report)["summary"]


def test_a_released_cpu_plan_is_shown_for_what_it_measured(native, shown):
    added = "call", "kernels_us", "floor"
    report = {name: value for name, value in native.report.items() if name not in added}
    texts = shown(report | {"cached": True})
    assert all("without 1 host step" in text for text in texts.values())
    assert "assumed peaks" in texts["summary"] and "assumed peaks" in texts["run"]
    assert Row.succeeded("f", report | {"cached": True}).search_seconds is None


def test_peaks_are_kept_and_those_of_a_busy_machine_are_replaced(home, monkeypatch):
    target, sizes = load_target("cpu", 1), peaks._sizes(1)
    slow, fast = (Peaks(n, sizes, (n,) * len(sizes), busy) for n, busy in ((1, True), (2, False)))
    found = [fast, slow]
    monkeypatch.setattr(peaks, "_measured", lambda _: found.pop())
    monkeypatch.setattr(contention, "is_busy", lambda threads: True)
    assert peaks_of(target) == peaks_of(target) == slow
    monkeypatch.setattr(contention, "is_busy", lambda threads: False)
    assert peaks_of(target) == peaks_of(target) == fast
    (kept,) = home.rglob("peaks-*.json")
    kept.write_text(json.dumps({"sizes": 3}))
    found.append(slow)
    assert peaks_of(target) == slow


def test_the_floor_follows_the_caches_and_a_kernel_that_beats_it(home, monkeypatch):
    cutting, sizes = Partitioner(load_target("cpu", 1)), peaks._sizes(1)
    slow = Peaks(50, sizes, tuple(100 if size <= 1 << 20 else 10 for size in sizes), False)
    found = [replace(slow, bandwidths=tuple(2 * rate for rate in slow.bandwidths)), slow]
    monkeypatch.setattr(peaks, "_measured", lambda _: found.pop())

    def floor(elements, time_us):
        graphs = [read_source(f'def f(x: "f32[{elements}]"): return -x').graph]
        return floor_entries(graphs, cutting, peaks_for(graphs, cutting, time_us))["floor_us"]

    assert [floor(10**5, 9), floor(10**7, 9000), floor(10**5, 7)] == pytest.approx([7.2, 7200, 3.6])
