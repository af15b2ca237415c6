"""Signing in, the form and the lists, with no browser and no worker."""

import gzip
import html
import re
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from tilewright.program.reader import read_source
from tilewright.server.dashboard import drawing
from tilewright.server.job import Job, run_job
from tilewright.server.outcomes import success_of
from tilewright.server.settings import Settings
from tilewright.server.store import listing, runs
from tilewright.server.store.database import Database
from tilewright.server.store.listing import RunFilter
from tilewright.server.web import sessions
from tilewright.server.web.app import create_app
from tilewright.server.web.service import Service
from tilewright.synthesis.policy import Policy

HERE = "http://localhost:8000"
PAGE = {"Accept": "text/html"}
ELSEWHERE = [
    {"Origin": "http://localhost:9000"},
    {"Origin": "null"},
    {"Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-site"},
    {"Sec-Fetch-Site": "cross-site"},
]


def visitor(database, **settings):
    app = create_app(Service(Settings(**settings), database, lambda _: None, lambda: False))
    return TestClient(app, HERE, headers=PAGE, follow_redirects=False)


def stored(database):
    return listing.list_runs(database, RunFilter(), 500).items


def text_of(reply):
    return html.unescape(re.sub("<[^>]*>", "", reply.text))


def test_only_the_sign_in_page_is_open_and_it_leads_back(sqlite):
    client = visitor(sqlite, token="sésame")
    asked = client.get("/cache?target=trn1")
    assert asked.headers["location"] == "/sign-in?next=%2Fcache%3Ftarget%3Dtrn1"
    page = client.get(asked.headers["location"])
    assert all(client.get(a).is_success for a in re.findall('"(/static/[^"]*)"', page.text))
    assert client.get("/v1/runs").json()["code"] == "unauthorized"
    assert client.get("/", headers={"Accept": "*/*"}).status_code == 401

    refused = client.post("/sign-in", data={"token": "sesame"})
    assert refused.status_code == 401 and not client.cookies
    signed = client.post("/sign-in", data={"token": "sésame", "next": "/cache?target=trn1"})
    assert signed.headers["location"] == "/cache?target=trn1"
    assert {"HttpOnly", "SameSite=strict"} <= set(signed.headers["set-cookie"].split("; "))
    assert client.get("/cache").is_success and client.get("/v1/runs").is_success
    client.post("/sign-out")
    assert client.get("/v1/runs").status_code == 401


def test_a_cookie_holds_in_any_process_with_the_token_until_it_expires(sqlite):
    cookie = visitor(sqlite, token="one").post("/sign-in", data={"token": "one"}).cookies
    (value,) = cookie.values()
    sessions._key.cache_clear()  # all that one process could share with the next

    def opens(value, token="one"):
        headers = {"Cookie": f"{sessions.COOKIE}={value}"}
        return visitor(sqlite, token=token).get("/v1/runs", headers=headers).is_success

    assert opens(value) and not opens(value, token="two")
    assert not any(map(opens, ["one", f"9{value}", sessions.new_session("one", -1)]))


@pytest.mark.parametrize("token", [None, "secret"])
def test_another_origin_changes_nothing(sqlite, scaled_source, token):
    client = visitor(sqlite, token=token)
    client.post("/sign-in", data={"token": "secret"})
    run = client.post("/v1/runs", json={"source": scaled_source}).json()["id"]
    for headers in ELSEWHERE:
        for path in ("/new", "/v1/blobs", f"/runs/{run}/cancel", f"/v1/runs/{run}/cancel"):
            reply = client.post(path, data={"source": scaled_source}, headers=headers)
            assert (reply.status_code, reply.json()["code"]) == (403, "cross_origin")
    assert [run.status for run in stored(sqlite)] == ["queued"]
    client.post(f"/runs/{run}/cancel", headers={"Origin": HERE})
    assert [run.status for run in stored(sqlite)] == ["cancelled"]


def test_a_form_leads_back_only_to_our_own_pages(sqlite):
    client = visitor(sqlite)
    for address in (
        "//localhost:9",
        "/\\localhost:9",
        "http://localhost:9",
        "/\t/localhost:9",
        "/\n",
    ):
        assert client.post("/theme", data={"next": address}).headers["location"] == "/"


def test_the_form_asks_for_what_the_api_would(sqlite, scaled_source):
    client = visitor(sqlite)
    form = {"dims": "M = 32, N=4", "inputs": "x=bf16[M, N] y=bf16[M,N]", "target": "trn2"}
    form |= {"budget": "2.5", "const": "y", "workspace_limit": "0", "reproducible": "on"}
    client.post("/new", data=form | {"source": "ignored"}, files={"file": ("a.py", scaled_source)})
    policy = {"budget": 2.5, "const": ["y"], "workspace_limit": 0, "reproducible": True}
    body = {"dims": {"M": 32, "N": 4}, "inputs": dict.fromkeys("xy", "bf16[32, 4]")}
    client.post(
        "/v1/runs", json=body | {"source": scaled_source, "target": "trn2", "policy": policy}
    )
    by_api, by_form = (runs.order_of(sqlite, run.id) for run in stored(sqlite))
    assert by_form == by_api

    again = client.get("/new", params={"like": stored(sqlite)[0].id}).text
    graph = html.unescape(re.search("<textarea[^>]*>(.*)</textarea>", again, re.DOTALL)[1])
    fields = dict(re.findall('<input name="([a-z_]+)" value="([^"]*)"', again))
    client.post("/new", data=fields | {"source": graph, "target": "trn2", "reproducible": "on"})
    assert [runs.order_of(sqlite, run.id) for run in stored(sqlite)] == [by_api] * 3


def test_a_bad_field_is_explained_and_the_text_is_kept(sqlite, scaled_source):
    client = visitor(sqlite, max_queued_runs=1)
    client.post("/new", data={"source": scaled_source})
    for fields, words in [
        ({"dims": "M"}, "'M' is not NAME=VALUE"),
        ({"dims": "M=1 M=2"}, "M two values"),
        ({"dims": "M=1.5"}, "the size M cannot be '1.5'"),
        ({"budget": "nan"}, "the budget cannot be nan"),
        ({"workspace_limit": "-1"}, "the workspace limit cannot be -1"),
        ({"target": "../trn1.toml"}, "no target named"),
        ({"source": '{\n"name": ,}'}, "Line 2: Expecting value"),
        ({"source": " "}, "there is no program"),
        ({}, "TILEWRIGHT_MAX_QUEUED_RUNS"),
    ]:
        form = {"source": scaled_source} | fields
        reply = client.post("/new", data=form)
        assert reply.status_code == (422 if fields else 429)
        assert words in text_of(reply) and form["source"] in text_of(reply)
    assert len(stored(sqlite)) == 1


def test_the_list_says_how_to_begin_then_pages_and_filters(sqlite, scaled_source):
    client = visitor(sqlite)
    assert f"--server {HERE}" in text_of(client.get("/"))
    for number in range(55):
        runs.enqueue(sqlite, runs.Order(str(number), f"f{number}", "trn1", {}, b""), 100)
    runs.cancel(sqlite, stored(sqlite)[0].id)

    def names(reply):
        return re.findall(r'href="/runs/\w+">(\w+)<', reply.text)

    first = client.get("/?status=queued&target=&q=F")
    older = client.get(html.unescape(re.search('rel="next" href="([^"]*)"', first.text)[1]))
    assert names(first) + names(older) == [f"f{number}" for number in range(53, -1, -1)]
    assert names(client.get("/?status=cancelled")) == ["f54"]
    assert "No run matches" in text_of(client.get("/?target=trn2"))


def test_a_large_graph_is_shown_in_parts(sqlite, scaled_source, trn1, monkeypatch):
    monkeypatch.setattr(drawing, "NODES_IN_A_PART", 2)
    job = Job(read_source(scaled_source), trn1, Policy("heuristic"))
    run = runs.record(sqlite, job.to_order(), success_of(run_job(job, None)))
    client = visitor(sqlite)
    first = client.get(f"/runs/{run.id}/graph")
    later = client.get(re.search('href="([^"]*)">Later', first.text)[1])
    assert "Part 2 of 2" in later.text and "Part 2" not in first.text
    assert "add(·, 1/2)" in later.text and "add(·, 1/2)" not in first.text


def test_an_error_is_a_page_for_a_browser_and_json_for_the_api(sqlite):
    client = visitor(sqlite)
    reply = client.get("/runs/<b>")
    assert reply.status_code == 404 and "There is no run '<b>'" in text_of(reply)
    assert "default-src 'none'" in reply.headers["content-security-policy"]
    assert client.get("/v1/runs/<b>").json()["code"] == "run_not_found"


def test_every_link_works_on_the_first_release_s_database(home):
    home.mkdir()
    fixture = Path(__file__).parents[1] / "fixtures/schema_0001.db.gz"
    (home / "tilewright.db").write_bytes(gzip.decompress(fixture.read_bytes()))
    with Database(Settings()) as database:
        client, waiting, seen = visitor(database), ["/"], {"/"}
        while waiting:
            reply = client.get(waiting.pop())
            assert reply.is_success, reply.url
            links = set(map(html.unescape, re.findall('href="(/[^"#]*)', reply.text))) - seen
            seen |= links
            waiting += [link for link in links if not re.search("example=|smt2|openapi", link)]
    assert any(link.endswith("/kernel") for link in seen)
