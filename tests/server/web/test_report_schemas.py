"""Real reports and graphs fit the OpenAPI document. The tests of `cpu` and of the figures hold
their own reports against it."""

from pathlib import Path

from support import old_stores
from support.openapi import faults, report_faults

import tilewright
from tilewright.program.frontends.numpy import read_source
from tilewright.program.json_graph import dump_program


def test_a_programs_report_fits_and_another_back_end_may_add_to_it(scaled_file):
    options = {"strategy": "heuristic", "const": ["y"], "dims": {"M": "1:8:16"}}
    report = tilewright.optimize(scaled_file, **options).report
    assert report_faults(report) == []
    assert report_faults(report | {"time_us": "fast"})
    later = report | {"timing": "estimated", "machine": {"multiprocessors": 132}, "new": 1}
    assert report_faults(later, further_keys=True) == []


def test_the_first_releases_reports_fit(home):
    fixture = Path(__file__).parents[1] / "fixtures/release_0.1.0/tilewright.db.gz"
    reports = [run["report"] for run in old_stores.unpack(fixture, home, "0003")["runs"]]
    assert any(reports)
    assert [fault for one in reports for fault in report_faults(one, further_keys=True)] == []


def test_a_graph_fits(scaled_source):
    graph = dump_program(read_source(scaled_source))
    assert faults("RunRequest", "graph", graph) == []
    assert faults("RunRequest", "graph", graph | {"nodes": [{"name": "a", "op": "unknown"}]})
