"""`tilewright profile`, as a person and a script see it."""

import json
import sys
from pathlib import Path

import pytest

from tilewright.cli.main import main

MATMUL = Path(__file__).parents[3] / "examples" / "kernels" / "matmul.py"
TYPES = "--input", "a=bf16[256,128]", "--input", "b=bf16[256,512]"
SCALED = """\
import nki
import nki.language as nl

print("loading")

@nki.jit
def by_hand(first, second, shift=0.5):
    out = nl.ndarray(first.shape, first.dtype, buffer=nl.shared_hbm)
    nl.store(out, nl.add(nl.multiply(nl.exp(nl.load(first)), nl.load(second)), shift))
    return out
"""


@pytest.fixture
def profile(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("by_hand.py").write_text(SCALED)

    def run(*words):
        with pytest.raises(SystemExit) as exit:
            main(["profile", *map(str, words)])
        out, err = capsys.readouterr()
        assert "Traceback" not in err and "nki" not in sys.modules
        return exit.value.code, json.loads(out) if "--json" in words else out

    return run


def test_a_person_gets_a_summary_a_report_and_a_trace(profile):
    status, out = profile(MATMUL, *TYPES)
    report = json.loads(Path("out/matmul.profile/report.json").read_text())
    assert status == 0 and f"{report['time_us']:.1f} us simulated" in out
    events = json.loads(Path("out/matmul.profile/trace.json").read_text())["traceEvents"]
    assert sum(event["name"] == "nisa.nc_matmul, line 20" for event in events) == 2


def test_a_default_argument_can_be_overridden(profile):
    counts = [
        profile(MATMUL, *TYPES, *more, "--json")[1]["instructions"]
        for more in ((), ("--input", "columns=256"))
    ]
    assert counts == [2 + 6, 2 + 2 * 6]


def test_against_compares_values_and_gives_the_winners_time(profile, scaled_file):
    status, report = profile("by_hand.py", "--against", scaled_file, "--json")
    assert status == 0 and report["against"]["matches"]
    assert report["against"]["floor_us"] <= report["against"]["time_us"]
    status, out = profile("by_hand.py", "--against", scaled_file, "--input", "shift=0.51")
    assert status == 1 and "DIFFER" in out


@pytest.mark.parametrize(
    ("words", "code"),
    [
        ((MATMUL,), "missing_type"),
        ((MATMUL, *TYPES, "--input", "c=1"), "unknown_input"),
        ((MATMUL, "--input", "a=bf16[0]"), "bad_type"),
        ((MATMUL, "--function", "mutmal"), "unknown_function"),
        ((MATMUL, *TYPES, "--input", "columns=1024"), "broken_rule"),
        ((MATMUL, *TYPES, "--against", MATMUL.parents[1] / "softmax.py"), "mismatched_program"),
        ((MATMUL.parents[1] / "matmul.py",), "no_function"),
        (("missing.py",), "file_not_found"),
    ],
)
def test_bad_input_is_refused(profile, words, code):
    status, printed = profile(*words, "--json")
    assert (status, printed["error"]["code"]) == (2, code)


def test_values_are_compared_where_tilewright_has_no_kernel(profile):
    Path("even.py").write_text(
        "import numpy as np\n"
        'def even(x: "f32[8, 64]", y: "f32[8, 64]"):\n'
        "    return np.where(np.arange(64) % 2 == 0, x, y)\n"
    )
    status, out = profile("by_hand.py", "--against", "even.py")
    assert status == 1 and "DIFFER" in out and "optimized" not in out
