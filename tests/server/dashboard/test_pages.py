"""Signing in, the form and the lists, with no browser and no worker."""

import gzip
import html
import io
import itertools
import os
import re
import uuid
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from starlette.testclient import TestClient

from tilewright.program.frontends.numpy import read_source
from tilewright.program.frontends.numpy.locating import place_of
from tilewright.program.limits import Limits
from tilewright.server.app import create_app
from tilewright.server.dashboard.figures import graphs
from tilewright.server.dashboard.form import fields
from tilewright.server.settings import Settings
from tilewright.server.store import blobs, leases, listing, runs, tables
from tilewright.server.store.cache.sql import SqlCache
from tilewright.server.store.database import Database
from tilewright.server.store.listing import RunFilter
from tilewright.server.store.outcomes import queued_job, success_of
from tilewright.server.web import archives, sessions
from tilewright.server.web.service import Service
from tilewright.synthesis.driver.cache import StoreError
from tilewright.synthesis.driver.compile import Job, run_job
from tilewright.synthesis.policy import Policy

HERE = "http://localhost:8000"
APPS = {}
PAGE = {"Accept": "text/html"}
ELSEWHERE = [
    {"Origin": "http://localhost:9000"},
    {"Origin": "null"},
    {"Origin": "http://localhost:9000", "Sec-Fetch-Site": "same-site"},
    {"Sec-Fetch-Site": "cross-site"},
]


def visitor(database, **settings):
    """Building an app takes longer than most tests do, and only its token is built in."""
    service = Service(Settings(**settings), database, lambda: None, lambda: False)
    token = settings.get("token")
    app = APPS[token] = APPS.get(token) or create_app(service)
    app.state.service = service
    return TestClient(app, HERE, headers=PAGE, follow_redirects=False)


def stored(database):
    return listing.list_runs(database, RunFilter(), 500).items


def text_of(reply):
    return html.unescape(re.sub("<[^>]*>", "", reply.text))


def filled(page):
    """What a browser would send for the form as it is shown."""
    sent = dict(re.findall('<input[^>]* name="([a-z_]+)" value="([^"]*)"', page))
    sent |= dict(re.findall(r'name="(\w+)">(?:(?!</select).)*selected>(\w+)', page, re.DOTALL))
    sent |= dict.fromkeys(re.findall(r'name="(\w+)" checked', page), "on")
    sent["source"] = re.search("<textarea[^>]*>\n(.*)</textarea>", page, re.DOTALL)[1]
    return {name: html.unescape(value) for name, value in sent.items()}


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
    assert {"HttpOnly", "SameSite=lax"} <= set(signed.headers["set-cookie"].split("; "))
    assert client.get("/cache").is_success and client.get("/v1/runs").is_success
    client.post("/sign-out")
    assert client.get("/v1/runs").status_code == 401


def test_a_cookie_holds_in_any_process_with_the_token_until_it_expires(sqlite):
    cookie = visitor(sqlite, token="one").post("/sign-in", data={"token": "one"}).cookies
    (value,) = cookie.values()
    APPS.clear()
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
        ending = f"/runs/{run}/cancel", f"/runs/{run}/delete", f"/v1/runs/{run}/cancel"
        for path in ("/new", "/sign-in/form", "/v1/blobs", *ending):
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
    by_api, by_form = (runs.queued_run_of(sqlite, run.id) for run in stored(sqlite))
    assert by_form == by_api

    again = client.get("/new", params={"like": stored(sqlite)[0].id}).text
    client.post("/new", data=filled(again))
    assert [runs.queued_run_of(sqlite, run.id) for run in stored(sqlite)] == [by_api] * 3


@pytest.mark.parametrize("name", ["layer.mlir", "layer.onnx"])
def test_a_model_s_file_is_held_and_does_not_replace_the_text(sqlite, name):
    client, form = visitor(sqlite), {"source": "mine", "theme": "dark"}
    reply = client.post("/new", data=form, files={"file": (name, b"module {}")})
    sent = filled(client.get(reply.headers["location"]).text)
    assert (sent["source"], sent["use_model"]) == ("mine", "on") and name in sent["uploads"]


def test_a_bad_field_is_explained_and_the_text_is_kept(sqlite, scaled_source):
    client = visitor(sqlite, max_queued_runs=1)
    client.post("/new", data={"source": scaled_source})
    for given, words in [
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
        form = {"source": scaled_source} | given
        reply = client.post("/new", data=form, follow_redirects=True)
        assert reply.status_code == (422 if given else 429)
        assert words in text_of(reply) and form["source"] in text_of(reply)
    assert len(stored(sqlite)) == 1


def test_the_list_says_how_to_begin_then_pages_and_filters(sqlite, scaled_source):
    client = visitor(sqlite)
    assert f"--server {HERE}" in text_of(client.get("/"))
    for number in range(55):
        runs.enqueue(sqlite, runs.QueuedRun(str(number), f"f{number}", "trn1", {}, b""), 100)
    runs.cancel(sqlite, stored(sqlite)[0].id)

    def names(reply):
        return re.findall(r'href="/runs/\w+">(\w+)<', reply.text)

    first = client.get("/?status=queued&target=&q=F")
    older = client.get(html.unescape(re.search('rel="next" href="([^"]*)"', first.text)[1]))
    assert names(first) + names(older) == [f"f{number}" for number in range(53, -1, -1)]
    assert names(client.get("/?status=cancelled")) == ["f54"]
    assert "No run matches" in text_of(client.get("/?target=trn2"))


def test_a_large_graph_is_shown_in_parts(sqlite, scaled_source, trn1, monkeypatch):
    monkeypatch.setattr(graphs, "NODES_IN_A_PART", 2)
    job = Job(read_source(scaled_source), trn1, Policy("heuristic"))
    run = runs.record(sqlite, queued_job(job), success_of(run_job(job, None)))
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


def test_every_link_works_on_an_earlier_release_s_database(home):
    home.mkdir()
    fixture = Path(__file__).parents[1] / "fixtures/release_0.1.0/tilewright.db.gz"
    (home / "tilewright.db").write_bytes(gzip.decompress(fixture.read_bytes()))
    with Database(Settings()) as database:
        client, waiting, seen = visitor(database), ["/"], {"/"}
        while waiting:
            reply = client.get(waiting.pop())
            assert reply.is_success, reply.url
            links = set(map(html.unescape, re.findall('href="(/[^"#]*)', reply.text))) - seen
            seen |= links
            waiting += [link for link in links if not re.search("smt2|openapi|/files/|sort=", link)]
        for run in {run.program: run for run in stored(database) if run.policy}.values():
            again = client.get("/new", params={"like": run.id})
            assert "its sizes are fixed" in again.text or 'name="use_model" checked' in again.text
            made = client.post("/new", data=filled(again.text)).headers["location"]
            assert made.startswith("/runs/"), text_of(client.get(made))
            assert client.get(f"/v1{made}").json().items() >= run.sizes.items()
    assert any(re.fullmatch("/cache/.*/kernel", link) for link in seen)
    assert any(re.fullmatch("/runs/.*/kernel", link) for link in seen)


@pytest.mark.parametrize(
    ("source", "given", "field"),
    [
        ("def f(x):\n    return x + 1", {}, "inputs"),
        ('def f(x: "f32[rows, 4]"):\n    return x + 1', {}, "dims"),
        ('def f(x: "f32[M, K]"):\n    return x + 1', {"dims": "512"}, "dims"),
        ('def f(x: "f32[M, 4]"):\n    return x + 1', {"dims": "M=many"}, "dims"),
        ("def f(x, y):\n    return x + 1", {"inputs": "f32"}, "inputs"),
        ('def f(x: "f32[4]"):\n    return x + 1', {"workspace_limit": "1 kB"}, "workspace_limit"),
    ],
)
def test_the_form_accepts_what_its_errors_suggest(sqlite, source, given, field):
    client, form = visitor(sqlite), {"source": source} | given
    refused = client.post("/new", data=form, follow_redirects=True)
    assert "--" not in text_of(refused)
    advice = re.search('id="error".*?</section>', refused.text, re.DOTALL)[0]
    suggested = html.unescape(re.findall("<code>(.*?)</code>", advice)[-1])
    for pasted in (suggested, f"`{suggested}`."):
        reply = client.post("/new", data=form | {field: pasted})
        assert reply.headers["location"].startswith("/runs/")


def test_fields_take_the_words_of_a_command_line_and_a_model_s_axes():
    assert fields.pairs("--dim past + new=4 --dim n=1", "", "") == {"past + new": "4", "n": "1"}
    given = "--input 'a:0=[1, 3]' --input \"b=f32 [2]\", c=i32[]"
    assert fields.pairs(given, "", "") == {"a:0": "[1, 3]", "b": "f32 [2]", "c": "i32[]"}
    assert fields.number(int, "1,048,576", "", "") == 1 << 20


@pytest.mark.parametrize(
    ("step", "words"),
    [
        ("np.cos(x + 1)", "no instruction for cos"),
        ("np.tan(x)", "no instruction for cos"),
        ("x.argmax(1)", "cannot store i64[4]"),
    ],
)
def test_what_the_target_lacks_is_refused_at_its_line(sqlite, step, words):
    source = f'import numpy as np\n\ndef f(x: "f32[4, 4]"):\n    y = {step}\n    return y\n'
    reply = visitor(sqlite).post("/new", data={"source": source}, follow_redirects=True)
    assert re.search(f"Line 4: trn1 .*{re.escape(words)}", text_of(reply))
    assert not stored(sqlite)


def test_an_argument_s_place_is_where_it_is_declared():
    source = 'def f(\n    x: "f32[4]",\n    y: "f16[4]",\n):\n    return x + y\n'
    node = read_source(source).graph.inputs[1]
    assert place_of(node, source, None, {}, {}, Limits()).line == 3


def test_one_showing_of_the_form_makes_one_run_of_each_request(sqlite, scaled_source):
    client = visitor(sqlite)
    first, second = (filled(client.get("/new").text) | {"source": scaled_source} for _ in "12")
    forms = [first, first, first, first | {"dims": "M=4"}, second]
    with ThreadPoolExecutor(3) as pool:
        made = list(pool.map(lambda f: client.post("/new", data=f).headers["location"], forms))
    assert len({*made[:3]}) == 1 and len({*made}) == len(stored(sqlite)) == 3


def test_a_store_that_is_full_costs_the_form_no_text(sqlite, monkeypatch):
    def full(*_):
        raise StoreError("store_full", "the disk is full", "")

    monkeypatch.setattr(Service, "upload", full)
    reply = visitor(sqlite).post("/new", data={"source": "def broken(", "dims": "M=4"})
    assert reply.status_code == 422
    assert filled(reply.text).items() >= {"source": "def broken(", "dims": "M=4"}.items()


def test_a_run_keeps_its_own_source_however_it_ends(database, scaled_source):
    client, sources = visitor(database), [f"{scaled_source}# {n}" for n in range(3)]
    ids = [client.post("/v1/runs", json={"source": text}).json()["id"] for text in sources]
    runs.cancel(database, ids[2])
    ended = runs.Success({}, {"kernel.py": b""})
    leases.end(database, leases.claim(database, 60), ended, shared=ended)
    batch = client.post("/v1/batches", json={"runs": [{"source": "def broken("}]}).json()
    for run, text in zip([*ids, batch["runs"][0]["id"]], [*sources, "def broken("], strict=True):
        assert runs.get(database, run).status.has_ended
        assert filled(client.get("/new", params={"like": run}).text)["source"] == text


def test_a_short_id_names_a_run_or_batch_unless_several_start_so(database, monkeypatch):
    client, made = visitor(database), itertools.count()
    monkeypatch.setattr(
        uuid, "uuid4", lambda: uuid.UUID(f"abcdef0{next(made) % 16:x}".ljust(32, "0"))
    )
    batch = client.post("/v1/batches", json={"runs": [{"source": "?"}, {"source": "!"}]}).json()
    ids = [run["id"] for run in batch["runs"]]
    assert client.get("/batches/abcdef0").is_success
    assert len(client.get("/v1/batches/abcdef0").json()["runs"]) == 2
    assert client.get(f"/v1/runs/{ids[1][:8]}").json()["id"] == ids[1]
    both = client.get("/runs/abcdef0")
    assert both.status_code == 422 and all(f'href="/runs/{id}"' in both.text for id in ids)
    assert client.get("/runs/abcdef1").status_code == 404


def test_an_archive_is_sent_a_chunk_at_a_time(sqlite):
    files = {"weights.bin": os.urandom(3 * blobs.CHUNK_BYTES), "a/empty": b"", ".own": b"x"}
    queued_run = runs.QueuedRun("", 'é"\r\n/../x', "trn1", {}, b"")
    run = runs.record(sqlite, queued_run, runs.Success({}, files))
    assert max(map(len, archives.zipped(sqlite, run))) < 1.1 * blobs.CHUNK_BYTES
    reply = visitor(sqlite).get(f"/v1/runs/{run.id}/artifacts.zip")
    assert reply.headers["content-disposition"] == f'attachment; filename="x-{run.id[:7]}.zip"'
    archive = zipfile.ZipFile(io.BytesIO(reply.content))
    assert {name: archive.read(name) for name in archive.namelist()} | {".own": b"x"} == files
    assert ".own" not in archive.namelist()


def test_a_winner_without_a_run_shows_its_kernel(sqlite, scaled_source, trn1):
    compiled = run_job(Job(read_source(scaled_source), trn1, Policy("heuristic")), SqlCache(sqlite))
    client = visitor(sqlite)
    entry = re.search('href="(/cache/[^"]*)"', client.get("/cache").text)[1]
    assert "None is stored" in client.get(entry).text
    assert client.get(f"{entry}/kernel").text == compiled.source
    with sqlite.writing() as connection:
        connection.execute(tables.winners.update().values(target="heron", title="<b>(: "))
    assert "shown as data" in client.get(entry).text and "<b>" not in client.get(entry).text
