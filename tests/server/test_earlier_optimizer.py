"""What version 3 of the optimizer stored still opens, and none of it is served as a new answer.

That version wrote the fixtures, which never change."""

import gzip
import json
from pathlib import Path

import numpy as np
import pytest
from sqlalchemy import select

import tilewright
from tilewright.cli.main import main
from tilewright.server.settings import Settings
from tilewright.server.store import blobs, runs, tables
from tilewright.server.store.database import Database
from tilewright.synthesis.winner import Winner

FIXTURES = Path(__file__).parent / "fixtures/optimizer_3"
M = 64


def product(x: "bf16[M, 128]", w: "bf16[128, 32]"):
    return x @ w


def unpack(name, folder):
    folder.mkdir(exist_ok=True)
    (folder / name).write_bytes(gzip.decompress((FIXTURES / f"{name}.gz").read_bytes()))


def command(capsys, *words):
    with pytest.raises(SystemExit) as exit:
        main([*map(str, words), "--json"])
    return exit.value.code or 0, json.loads(capsys.readouterr().out)


@pytest.mark.parametrize(
    "options",
    [
        {"strategy": "heuristic"},
        {"strategy": "cached"},
        {"strategy": "heuristic", "reuse_shapes": True, "dims": {"M": 96}},
    ],
)
def test_its_winner_is_outdated_and_answers_nothing(options, home, capsys):
    unpack("tilewright.db", home)
    stats = command(capsys, "cache", "stats")[1]
    assert (stats["winners"], stats["outdated"]) == (1, 1)
    report = tilewright.optimize(product, **options).report
    assert (report["cached"], report["search"]["stop"]) == (False, "heuristic")


def test_its_run_and_its_winner_still_open(home):
    unpack("tilewright.db", home)
    with Database(Settings()) as database, database.reading() as connection:
        run = runs.get(database, connection.scalar(select(tables.runs.c.id)))
        assert json.loads(blobs.get(connection, run.artifacts["report.json"])) == run.report
        stored = blobs.get(connection, connection.scalar(select(tables.winners.c.winner)))
    assert Winner.from_json(stored.decode()).report["time_us"] == run.report["time_us"]


def test_its_export_opens_and_each_winner_is_refused_by_name(capsys):
    status, outcome = command(capsys, "cache", "import", FIXTURES / "export.jsonl.gz")
    (refused,) = outcome["refused"]
    assert (status, outcome["imported"]) == (1, 0)
    assert refused["title"].startswith("product(") and "optimizer 3" in refused["reason"]


def test_its_plan_still_runs(capsys, tmp_path):
    unpack("plan.json", tmp_path)
    (tmp_path / "weights.bin").touch()
    random, given, saved = np.random.default_rng(0), tmp_path / "in.npz", tmp_path / "out.npz"
    table, w = (random.integers(-1, 2, shape).astype(np.float32) for shape in [(9, 128), (128, 32)])
    at = random.integers(0, 9, 64)
    np.savez(given, table=table, at=at, w=w)
    assert (
        command(capsys, "run", tmp_path / "plan.json", "--inputs", given, "--outputs", saved)[0]
        == 0
    )
    np.testing.assert_array_equal(np.load(saved)["arr_0"], table[at] @ w)
