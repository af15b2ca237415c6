"""The job, its winner cache and its memo."""

from dataclasses import replace

import pytest

from tilewright.hardware.backend import load_target
from tilewright.program.frontends.numpy import read_source
from tilewright.program.limits import Limits
from tilewright.server.store.cache import memo
from tilewright.server.store.cache.memo import SqlMemo
from tilewright.server.store.cache.sql import SqlCache
from tilewright.server.store.outcomes import job_of_queued, queued_job
from tilewright.synthesis.driver import cache
from tilewright.synthesis.driver.compile import Job, from_cache, run_job
from tilewright.synthesis.policy import Policy


def job_of(source, budget=60.0, **dims):
    return Job(read_source(source, dims=dims), load_target("trn1"), Policy(budget=budget))


@pytest.fixture(scope="module")
def winner(scaled_source):
    return run_job(job_of(scaled_source), None).winner


def keep(database, job, winner, stop="exhausted"):
    report = winner.report | {"search": winner.report["search"] | {"stop": stop}}
    SqlCache(database).keep(replace(winner, report=report, policy=job.policy), job.target, "f")


def test_second_job_is_a_cache_hit(database, scaled_source):
    phases = []
    first = run_job(job_of(scaled_source), SqlCache(database), phases.append)
    assert phases and not first.report["cached"]
    phases.clear()
    second = run_job(job_of(scaled_source), SqlCache(database), phases.append)
    assert not phases and second.report == first.report | {"cached": True}
    assert second.files | {"report.json": b""} == first.files | {"report.json": b""}


def test_hit_carries_the_callers_names(database, scaled_source, winner):
    keep(database, job_of(scaled_source), winner)
    renamed = scaled_source.replace("scaled", "gated").replace("(x", "(logits")
    compiled = from_cache(job_of(renamed), SqlCache(database))
    assert "def gated(logits" in compiled.source and compiled.report["function"] == "gated"
    assert "logits" in compiled.report["program"]["after"]
    assert not any(b"scaled" in content for content in compiled.files.values())


def test_other_constant_size_or_optimizer_misses(database, scaled_source, winner, monkeypatch):
    keep(database, job_of(scaled_source), winner)
    assert from_cache(job_of(scaled_source.replace("0.5", "0.25")), SqlCache(database)) is None
    assert from_cache(job_of(scaled_source, M=9), SqlCache(database)) is None
    monkeypatch.setattr(cache, "OPTIMIZER_VERSION", "the next")
    assert from_cache(job_of(scaled_source), SqlCache(database)) is None


def test_search_cut_short_answers_only_for_budgets_as_short(database, scaled_source, winner):
    def answered():
        return [
            b for b in (1, 5, 20, 99) if from_cache(job_of(scaled_source, b), SqlCache(database))
        ]

    keep(database, job_of(scaled_source, 5), winner, "budget")
    assert answered() == [1, 5]
    keep(database, job_of(scaled_source, 20), winner, "budget")
    keep(database, job_of(scaled_source, 1), winner, "budget")
    assert answered() == [1, 5, 20]
    keep(database, job_of(scaled_source, 1), winner, "exhausted")
    keep(database, job_of(scaled_source, 20), winner, "budget")
    assert answered() == [1, 5, 20, 99]


def test_job_survives_the_way_to_a_worker(scaled_source):
    job = job_of(scaled_source, budget=7.0)
    arrived = job_of_queued(queued_job(job), Limits())
    assert (arrived.program, arrived.policy) == (job.program, job.policy)


def test_memo_is_shared_once_saved_and_only_within_a_version(database, monkeypatch):
    first = SqlMemo(database)
    first.remember("step", "proved")
    assert (first.recall("step"), SqlMemo(database).recall("step")) == ("proved", None)
    first.save()
    assert SqlMemo(database).recall("step") == "proved"
    monkeypatch.setattr(memo, "OPTIMIZER_VERSION", "the next")
    assert SqlMemo(database).recall("step") is None
