"""A kernel's file as people keep it: in a package, or in a script."""

import sys

import pytest

from tilewright.hardware.accelerator.nki.profiling import profile_kernel
from tilewright.hardware.backend import load_target
from tilewright.hardware.handwritten import read_input
from tilewright.program.errors import InputError

HELPER = """\
import nki.language as nl
from dataclasses import dataclass
from nki.isa import sendrecv
LARGEST = {nl.float8_e4m3fn: 448, nl.float4_e2m1fn_x4: 6}
@dataclass
class Part(nl.NKIObject):
    unused: int
    rows = None
def load(x, part):
    return nl.load(x[: part.rows])
"""
KERNEL = """\
import nki
from ..common.helper import Part, load
@nki.jit
def kernel(x, part):
    load(x, part)
"""


@pytest.fixture
def profiled(tmp_path):
    def run(files, part="Part(rows=8)"):
        files = {"common/helper.py": HELPER, "ops/kernel.py": KERNEL} | files
        for name, text in files.items():
            (path := tmp_path / "library" / name).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text)
        inputs = {"x": read_input("x", "f32[16, 4]"), "part": read_input("part", part)}
        try:
            file = str(tmp_path / "library/ops/kernel.py")
            return profile_kernel(file, None, inputs, load_target("trn1")).report
        finally:
            assert not {"library", "library.common.helper", "neuronxcc"} & sys.modules.keys()

    return run


PACKAGE = dict.fromkeys(["__init__.py", "common/__init__.py", "ops/__init__.py"], "")


@pytest.mark.parametrize(
    "files",
    [
        {},
        PACKAGE,
        PACKAGE | {"ops/__init__.py": "from .kernel import kernel as exported"},
        {"ops/kernel.py": KERNEL + "kernel[1](None, None)\nraise SystemExit"},
    ],
)
def test_relative_imports_are_followed(profiled, files):
    report = profiled(files)
    assert report["bytes_moved"]["read"] == 8 * 4 * 4
    assert report["lines"][0]["file"].endswith("helper.py")


@pytest.mark.parametrize(
    ("files", "part", "words"),
    [
        (PACKAGE, "Part(rows=17)", r"helper.py:10: the slice :17"),
        (PACKAGE, "Prat()", "the file has no `Prat`"),
        (
            PACKAGE | {"ops/__init__.py": "from .kernel import kernel\nkernel(1, 2)"},
            "0",
            r"__init__.py:2: a kernel is launched",
        ),
    ],
)
def test_a_fault_is_shown_in_its_own_file(profiled, files, part, words):
    with pytest.raises(InputError, match=words):
        profiled(files, part)
