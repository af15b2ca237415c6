"""The commands, as a person and a script see them."""

import json
import socket
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from tilewright.cli.main import main


class Ran(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(*words):
        with pytest.raises(SystemExit) as exit:
            main([str(word) for word in words])
        return Ran(exit.value.code, *capsys.readouterr())

    return run


def refusal(ran):
    """The error of a command that was given bad input and --json."""
    assert ran.status == 2 and "Traceback" not in ran.err, ran.err
    error = json.loads(ran.out)["error"]
    assert error["code"] and error["detail"].splitlines()[0] in ran.err
    return error


def modules_loaded_by(*words):
    command = [sys.executable, "-X", "importtime", "-m", "tilewright", *map(str, words)]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    return {line.rpartition("|")[2].strip() for line in lines}


def test_summary_tells_the_story_in_100_columns(cli, scaled_file):
    ran = cli("optimize", scaled_file)
    assert ran.status == 0 and max(map(len, ran.out.splitlines())) <= 100
    for label in ("before", "after", "baseline", "floor", "busiest", "proved", "floats"):
        assert f"  {label}  " in ran.out
    assert ran.out.count(" us") == ran.out.count(" us simulated") > 0
    assert "out/scaled/kernel.py" in ran.out and Path("out/scaled/kernel.py").exists()


def test_json_prints_the_report_and_writes_only_where_told(cli, scaled_file, tmp_path):
    assert json.loads(cli("optimize", scaled_file, "--json").out)["verdict"] == "proved"
    assert list(tmp_path.iterdir()) == []
    report = json.loads(cli("optimize", scaled_file, "--json", "--out", "a/b").out)
    assert report["cached"] and json.loads(Path("a/b/report.json").read_text()) == report
    assert json.loads(Path("a/b/trace.json").read_text()) and list(Path("a/b/proof").glob("*.smt2"))


def test_no_cache_shows_progress_and_leaves_no_data(cli, scaled_file, home):
    ran = cli("optimize", scaled_file, "--no-cache", "--json", "--dim", "M=3")
    assert not json.loads(ran.out)["cached"] and ran.err and not home.exists()


def test_users_text_is_not_markup(cli, scaled_file):
    assert "[red]a:smile:[/x]" in cli("optimize", scaled_file, "--out", "[red]a:smile:[/x]").out
    assert "[/bold]?[2J.py" in cli("optimize", "[/bold]\x1b[2J.py").err


def test_help_is_light_and_a_cache_hit_loads_no_solver(cli, scaled_file):
    assert not modules_loaded_by("--help") & {"z3", "numpy", "pydantic", "sqlalchemy", "fastapi"}
    cli("optimize", scaled_file, "--json")
    loaded = modules_loaded_by("optimize", scaled_file, "--json")
    assert "sqlalchemy" in loaded and not loaded & {
        "z3",
        "tilewright.verifier.smt.solver",
        "fastapi",
        "alembic",
    }


@pytest.mark.parametrize(
    "content",
    [
        b"",
        b"\x89PNG\x00\xff",
        b"def f(:",
        b'def f(x: "f32[4, 8]"):\n    return x @ x',
        b'def f(x: "f32[M]"):\n    return x',
        b'import numpy as np\ndef f(x: "f32[4, 4]"):\n    return np.linalg.svd(x)',
    ],
)
def test_bad_program_is_refused_and_nothing_is_stored(cli, home, content):
    Path("bad.py").write_bytes(content)
    assert refusal(cli("optimize", "bad.py", "--json", "--out", "o"))["file"] == "bad.py"
    assert not home.exists() and not Path("o").exists()


@pytest.mark.parametrize(
    ("flags", "mention"),
    [
        ("--dim M", "NAME=VALUE"),
        ("--dim M=big", "big"),
        ("--dim M=0", "0"),
        ("--dim Q=4", "Q"),
        ("--dim M=1 --dim M=2", "two values"),
        ("--input x=f7[2]", "f7"),
        ("--input z=f32[2]", "z"),
        ("--function other", "other"),
        ("--target tpu", "trn1"),
        ("--budget nan", "budget"),
        ("--budget soon", "--budget"),
        ("--fast", "--fast"),
        ("--out /dev/null/out", "not a folder"),
    ],
)
def test_bad_flag_is_refused(cli, scaled_file, home, flags, mention):
    assert mention in refusal(cli("optimize", scaled_file, "--json", *flags.split()))["detail"]
    assert not home.exists()


def test_program_that_the_target_cannot_compute_is_bad_input(cli):
    Path("wide.py").write_text('def f(x: "f32[4, 8]"):\n    return x.argmax(1)')
    error = refusal(cli("optimize", "wide.py", "--json"))
    assert (error["code"], error["file"]) == ("unsupported_on_target", "wide.py")


def test_program_is_not_overwritten_by_its_kernel(cli, scaled_source):
    Path("kernel.py").write_text(scaled_source)
    assert (
        refusal(cli("optimize", "kernel.py", "--out", ".", "--json"))["code"] == "would_overwrite"
    )
    assert Path("kernel.py").read_text() == scaled_source


@pytest.mark.parametrize(("name", "value"), [("HOME", "/dev/null/home"), ("MAX_NODES", "many")])
def test_bad_setting_is_named(cli, scaled_file, monkeypatch, name, value):
    monkeypatch.setenv(f"TILEWRIGHT_{name}", value)
    assert f"TILEWRIGHT_{name}" in refusal(cli("optimize", scaled_file, "--json"))["detail"]


def test_limits_can_be_configured(cli, scaled_file, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_MAX_ELEMENTS", "100")
    assert "100" in refusal(cli("optimize", scaled_file, "--json"))["detail"]


def test_run_gives_numpys_values(cli, scaled_file):
    x, y = np.random.default_rng(0).standard_normal((2, 8, 16))
    np.savez("in.npz", y=y, x=x)
    for _ in range(2):
        assert cli("run", scaled_file, "--inputs", "in.npz", "--outputs", "results").status == 0
    with np.load("results") as results:
        assert results.files == ["arr_0"] and results["arr_0"].dtype == np.float32
        np.testing.assert_allclose(results["arr_0"], np.exp(x) * y + 0.5, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(
    ("x", "inputs", "outputs", "mention"),
    [
        (None, "in.npz", "out.npz", "no array is given for x"),
        (np.ones((16, 8)), "in.npz", "out.npz", "[16, 8]"),
        (np.ones((8, 16), complex), "in.npz", "out.npz", "complex"),
        (np.ones((8, 16), object), "in.npz", "out.npz", "cannot read"),
        (np.ones((8, 16)), "none.npz", "out.npz", "No such file"),
        (np.ones((8, 16)), "notes.txt", "out.npz", "cannot read"),
        (np.ones((8, 16)), "in.npz", "in.npz", "holds the inputs"),
        (np.ones((8, 16)), "in.npz", "notes.txt", "would be lost"),
        (np.ones((8, 16)), "in.npz", ".", "not a file"),
    ],
)
def test_bad_archive_is_refused_before_the_search(
    cli, scaled_file, home, x, inputs, outputs, mention
):
    np.savez("in.npz", y=np.ones((8, 16)), **({} if x is None else {"x": x}))
    Path("notes.txt").write_text("mine")
    ran = cli("run", scaled_file, "--inputs", inputs, "--outputs", outputs, "--json")
    assert mention in refusal(ran)["detail"] and not home.exists()


def test_targets_are_listed(cli):
    assert "trn1" in [
        entry["name"] for entry in json.loads(cli("targets", "--json").out)["targets"]
    ]
    assert "simulated" in cli("targets").out


def test_port_in_use_is_refused(cli):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        ran = cli("serve", "--port", taken.getsockname()[1], "--json")
    assert refusal(ran)["code"] == "cannot_listen"


def test_serving_beyond_loopback_needs_a_token(cli, monkeypatch):
    monkeypatch.setenv("TILEWRIGHT_TOKEN", " ")
    with socket.create_server(("127.0.0.1", 0)) as taken:  # so that a broken guard cannot listen
        ran = cli("serve", "--host", "0.0.0.0", "--port", taken.getsockname()[1], "--json")
    assert refusal(ran)["code"] == "token_required"


def test_grad_flags_add_results_in_their_order(cli, tmp_path):
    (tmp_path / "f.py").write_text('def f(x: "f32[4, 8]", y: "f32[4, 8]"):\n    return x * y\n')
    x, y = np.arange(64, dtype=np.float32).reshape(2, 4, 8)
    np.savez("in.npz", x=x, y=y)
    files = "f.py", "--inputs", "in.npz", "--outputs", "out.npz", "--strategy", "heuristic"
    assert cli("run", *files, "--grad", "y", "--grad", "x").status == 0
    np.testing.assert_allclose(list(np.load("out.npz").values()), [x * y, x, y])
    assert refusal(cli("optimize", "f.py", "--grad", "z", "--json"))["code"] == "unknown_input"
