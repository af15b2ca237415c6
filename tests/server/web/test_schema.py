"""Requests that schemathesis derives from the published schema meet no error of the server's."""

import json
import subprocess
import sys

CONFORMING = ("status_code", "content_type", "response_schema")
FLAGS = {
    "--checks": ",".join(["not_a_server_error", *(f"{part}_conformance" for part in CONFORMING)]),
    # With no worker, a run stays queued and its stream of events would never end.
    "--exclude-path-regex": "events$",
    "--phases": "examples,coverage,fuzzing",
    "--max-examples": "5",
    "--seed": "0",
    "--generation-database": "none",
}


def test_generated_requests_get_documented_answers(serving, home, tmp_path):
    with serving(home, workers=0, max_wait_seconds=0.01) as service:
        document = service.get("/openapi.json").json()
        # Generating graphs would double the time, and their reader has tests of its own.
        document["components"]["schemas"]["Document"] = {"type": "object"}
        (file := tmp_path / "openapi.json").write_text(json.dumps(document))
        command = [sys.executable, "-m", "schemathesis.cli", "run", file, f"--url={service.url}"]
        command += [f"{flag}={value}" for flag, value in FLAGS.items()]
        found = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert found.returncode == 0 and "passed" in found.stdout, found.stdout + found.stderr
