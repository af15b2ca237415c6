import base64
import io
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tilewright.program.frontends.numpy import read_source
from tilewright.program.json_graph import dump_program
from tilewright.server.settings import Settings
from tilewright.server.web.problems import Problem
from tilewright.server.web.schemas import VerifyRequest
from tilewright.server.web.verifying import Verifier

SOURCE = """\
import numpy as np
def left(x: "f32[4, 6]"): return x.max(1)
def right(x: "f32[4, 6]"): return -(-x).min(1)
def floored(x: "f32[4, 6]"): return np.maximum(x.max(1), -50)
"""


@pytest.fixture
def service(api, sqlite):
    return api(sqlite)


def test_a_proof_comes_with_its_queries(service):
    reply = service.post("/v1/verify", json={"source": SOURCE}).json()
    assert (reply["verdict"], reply["float_safe"]) == ("proved", True)
    assert "(check-sat)" in reply["proof"]["program_001.smt2"]


def test_a_refutation_comes_with_its_inputs(service):
    graph = dump_program(read_source(SOURCE, function="floored"))
    body = {"left": {"source": SOURCE, "function": "left"}, "right": {"graph": graph}}
    reply = service.post("/v1/verify", json=body).json()
    x = np.load(io.BytesIO(base64.b64decode(reply["counterexample"])))["x"]
    difference = reply["difference"]
    assert (reply["verdict"], reply["float_safe"]) == ("refuted", False)
    assert x.max(1)[tuple(difference["index"])] == difference["left"] < difference["right"] == -50


@pytest.mark.parametrize(
    ("body", "code"),
    [
        ({}, "invalid_request"),
        ({"left": {"source": SOURCE}}, "invalid_request"),
        ({"source": SOURCE, "right": "missing"}, "unknown_function"),
        ({"source": SOURCE, "budget": 1e9}, "limit_budget"),
        ({"source": SOURCE + 'def g(x: "f32[2]"): return x', "right": "g"}, "signature_mismatch"),
    ],
)
def test_a_bad_request_is_refused(service, body, code):
    reply = service.post("/v1/verify", json=body)
    assert (reply.status_code, reply.json()["code"]) == (422, code)


def test_a_comparison_that_overruns_is_killed_and_unknown():
    verifier = Verifier(Settings(max_overrun_seconds=0.001), lambda: False)
    reply = verifier.verdict(VerifyRequest(source=SOURCE, budget=0.001))
    assert (reply.verdict, reply.float_safe) == ("unknown", False)
    assert "was stopped" in reply.reason


def test_comparisons_past_the_limit_are_refused():
    request, polls = VerifyRequest(source=SOURCE), []

    def is_stopping():
        polls.append(None)
        while len(polls) < 2:
            time.sleep(0.01)
        return True

    verifier = Verifier(Settings(max_verifications=1), is_stopping)
    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(verifier.verdict, request)
        while not (polls or first.done()):
            time.sleep(0.01)
        try:
            with pytest.raises(Problem) as refusal:
                verifier.verdict(request)
        finally:
            polls.append(None)
    assert refusal.value.code == "verifier_busy"
    assert first.result().reason == "the service is stopping"
