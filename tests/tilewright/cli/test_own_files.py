"""Commands replace and pass over only what they wrote, and a batch's table loses no row."""

import json
import shutil
import zipfile
from importlib.resources import files
from pathlib import Path

import numpy as np
import pytest
from support.onnx_plans import MLP, MLP_WEIGHTS, save_model

from tilewright import Client, InputError
from tilewright.api.batch import entries as batch_entries
from tilewright.api.batch.entries import LocalBatch, tabulated
from tilewright.api.batch.manifest import read_items
from tilewright.api.folder import write_folder
from tilewright.cli.main import main
from tilewright.hardware.backend import load_target
from tilewright.program.limits import DEFAULT_LIMITS
from tilewright.synthesis.driver.batch import Entry
from tilewright.synthesis.driver.batch_table import Row


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch, scaled_file):
    monkeypatch.chdir(tmp_path)
    shutil.copy(scaled_file, "scaled.py")
    np.savez("in.npz", x=np.zeros((8, 16)), y=np.ones((8, 16)))

    def run(line):
        with pytest.raises(SystemExit) as exit:
            main([*line.split(), "--json"])
        return exit.value.code, json.loads(capsys.readouterr().out)

    return run


RUN = "run scaled.py --inputs in.npz --outputs weights.npz"


def test_the_users_archive_is_replaced_only_when_asked(cli):
    np.savez("weights.npz", np.arange(3))  # its one array is named as a result would be
    status, printed = cli(RUN)
    assert status == 2 and "--overwrite" in printed["error"]["detail"]
    assert list(np.load("weights.npz")["arr_0"]) == [0, 1, 2]
    assert cli(f"{RUN} --overwrite")[0] == cli(RUN)[0] == 0
    assert np.load("weights.npz")["arr_0"] == pytest.approx(np.full((8, 16), 1.5))
    with zipfile.ZipFile("weights.npz", "a") as archive:
        archive.writestr("mine.npy", b"added by hand")
    assert cli(RUN)[0] == cli("run scaled.py --inputs in.npz --outputs in.npz --overwrite")[0] == 2


@pytest.mark.parametrize(
    ("command", "mine"),
    [
        ("optimize scaled.py --out out", "proof/index.json"),
        ("optimize mlp.onnx --dim batch=4 --out out", "kernels/gemm.py"),
        ("verify scaled.py scaled.py --out out", "proof/index.json"),
        ("profile unread.py --against scaled.py --out out", "trace.json"),
        ("batch scaled.py --out out", "batch.csv"),
        ("batch scaled.py --out out", "scaled/kernel.py"),
    ],
)
def test_an_edited_file_is_refused_before_any_search(cli, monkeypatch, command, mine):
    for work in ("synthesis.driver.compile._search", "synthesis.driver.pool.SearchPool.ask"):
        monkeypatch.setattr(f"tilewright.{work}", lambda *_: pytest.fail("it searched"))
    monkeypatch.setattr(
        "tilewright.cli.commands.verify.compared", lambda _: pytest.fail("it proved")
    )
    save_model("mlp.onnx", MLP, MLP_WEIGHTS)
    write_folder(Path("out"), {mine: b"ours"})
    Path("out", mine).write_text("mine")
    status, printed = cli(command)
    assert status and f"{mine} would be lost" in json.dumps(printed)
    assert Path("out", mine).read_text() == "mine"


def test_a_shared_size_does_not_excuse_an_entrys_own(cli):
    save_model(Path("mlp.onnx"), MLP, MLP_WEIGHTS)
    Path("zoo.yaml").write_text("[{path: mlp.onnx, dims: {seq: [64, 128]}}]")
    rows = cli("batch zoo.yaml --dim batch=4")[1]["rows"]
    assert [row["error_code"] for row in rows] == ["unknown_dim"] * 2


def test_a_batch_passes_over_only_what_we_wrote(tmp_path):
    for folder in (tmp_path, tmp_path / "sub"):
        write_folder(folder, {"kernel.py": b"ours", "candidates/1.py": b"ours"})
    for mine in ("sub/mine.PY", "sub/candidates/mine.py", "sub/kernel.py"):
        (tmp_path / mine).write_text("mine")
    names = [item.name for item in read_items(tmp_path, DEFAULT_LIMITS)]
    assert names == ["sub/kernel", "sub/mine", "sub/candidates/mine"]


def test_a_long_batch_rewrites_its_table_rarely_and_keeps_every_row(tmp_path, monkeypatch):
    writes, journal = [], tmp_path / batch_entries.JOURNAL

    def on_disk():
        rows = json.loads((tmp_path / "batch.json").read_text())["rows"]
        rows += map(json.loads, journal.read_text().splitlines() if journal.exists() else ())
        return [row["name"] for row in rows if row["status"] == "failed"]

    def ended():
        for position in range(300):
            yield position, Row.failed(str(position), "code", "why")
            if position % 37 == 0:  # what a kill would leave now
                assert on_disk() == list(map(str, range(position + 1)))
        raise KeyboardInterrupt

    monkeypatch.setattr(batch_entries, "write_folder", lambda *a: writes.append(write_folder(*a)))
    entries = [Entry(str(position), None) for position in range(500)]
    with pytest.raises(KeyboardInterrupt):
        tabulated(LocalBatch("zoo", [], entries, {}, tmp_path), ended(), "trn1")
    assert len(writes) < 32 and len(on_disk()) == 300 and not journal.exists()


def test_suffixes_are_known_in_any_case(cli):
    shutil.copy(files("tilewright.hardware") / "targets/trn1.toml", "heron.TOML")
    assert load_target("heron.TOML").digest == load_target("trn1").digest
    with pytest.raises(InputError, match="cannot use the target file"):
        Client("http://127.0.0.1:1").submit("scaled.py", target="heron.TOML")
    assert cli("cache export winners.GZ")[0] == 0
    assert Path("winners.GZ").read_bytes()[:2] == b"\x1f\x8b"
