import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import tilewright
from tilewright.cli.main import main

PAIRS = Path(__file__).parents[3] / "examples" / "pairs"
PROVED, REFUTED = PAIRS / "equal/split_k_matmul.py", PAIRS / "unequal/differs_at_one_value.py"


def command(capsys, *words):
    with pytest.raises(SystemExit) as ending:
        main(["verify", *map(str, words)])
    return ending.value.code, capsys.readouterr().out


def test_a_proof_exits_with_0_and_writes_its_queries(capsys, tmp_path):
    status, text = command(capsys, PROVED, "--json", "--out", tmp_path, "--dim", "K=20")
    report, index = json.loads(text), json.loads((tmp_path / "proof/index.json").read_text())
    assert (status, report["verdict"], report["float_safe"]) == (0, "proved", True)
    assert len(index["queries"]) == report["queries"] == len(list(tmp_path.glob("proof/*.smt2")))


def test_a_refutation_shows_both_sides_and_replaces_an_earlier_proof(capsys, tmp_path):
    command(capsys, PROVED, "--out", tmp_path)
    status, text = command(capsys, f"{REFUTED}:left", f"{REFUTED}:right", "--out", tmp_path)
    scope, inputs = runpy.run_path(str(REFUTED)), np.load(tmp_path / "counterexample.npz")
    left, right = scope["left"](**inputs), scope["right"](**inputs)
    first = np.argwhere(left != right)[0].tolist()
    assert status == 1
    assert all(word in text for word in ("refuted", str(first), str(left[tuple(first)])))
    assert not list(tmp_path.glob("proof/*"))


def test_a_counterexample_of_the_user_is_not_replaced(capsys, tmp_path):
    (tmp_path / "counterexample.npz").write_text("mine")
    status, text = command(capsys, REFUTED, "--json", "--out", tmp_path)
    assert (status, json.loads(text)["error"]["code"]) == (2, "would_overwrite")


def test_one_function_is_no_pair(capsys):
    status, text = command(capsys, f"{PROVED}:left", "--json")
    assert (status, json.loads(text)["error"]["code"]) == (2, "bad_argument")


def test_a_law_of_the_reals_may_be_unsafe_in_floats():
    found = tilewright.verify(PAIRS / "unsafe/softmax_without_max.py")
    assert found
    assert not found.float_safe


def test_arguments_are_matched_by_name_or_else_by_position():
    def first(x: "f32[3]", y: "f32[3]"):
        return x - y

    def reordered(y: "f32[3]", x: "f32[3]"):
        return x - y

    def renamed(a: "f32[3]", b: "f32[3]"):
        return b - a

    assert tilewright.verify(first, reordered).verdict == "proved"
    found = tilewright.verify(first, renamed)
    assert not found
    assert (found.counterexample["x"] != found.counterexample["y"]).any()
