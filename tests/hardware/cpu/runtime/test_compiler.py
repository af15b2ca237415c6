import ctypes
import os
import shlex
import time

import pytest

from tilewright.hardware.backend import load_target
from tilewright.hardware.cpu.runtime.compiler import (
    CompileError,
    compile_many,
    compiled,
    find_compiler,
)
from tilewright.hardware.cpu.runtime.object_cache import object_folder, trim
from tilewright.program.errors import InputError

SEVEN = "int seven(void) { return 7; }"


def test_a_source_is_compiled_once():
    cpu = load_target("cpu")
    first = compiled(SEVEN, cpu)
    made = first.stat().st_ino
    assert ctypes.CDLL(first).seven() == 7
    assert compiled(SEVEN, cpu).stat().st_ino == made
    assert compiled(SEVEN, cpu, extra_flags=["-DOTHER"]) != first


def test_one_bad_source_among_many_is_reported_and_leaves_nothing(tmp_path):
    good, bad, again = compile_many(
        [SEVEN, "#error no", SEVEN], load_target("cpu"), folder=tmp_path
    )
    assert isinstance(bad, CompileError) and "error" in str(bad)
    assert list(tmp_path.iterdir()) == [good] == [again]


@pytest.mark.parametrize(
    ("cc", "cause"), [("", "no cc, gcc or clang"), ("icc -O1", "no program"), ("'", "no program")]
)
def test_without_a_compiler_the_target_loads_and_compiling_says_why_not(
    tmp_path, monkeypatch, cc, cause
):
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CC", cc)
    cpu = load_target("cpu")
    assert "no working C compiler" in cpu.description
    with pytest.raises(InputError, match=f"(?s){cause}.*Install GCC or Clang"):
        compiled(SEVEN, cpu)


def test_a_program_that_compiles_nothing_is_no_compiler(monkeypatch):
    for program in ("false", "true"):
        monkeypatch.setenv("CC", program)
        with pytest.raises(InputError, match="does not work"):
            find_compiler()


def test_without_openmp_there_is_one_thread_and_a_warning(tmp_path, monkeypatch, caplog):
    script = tmp_path / "serial"
    real = shlex.join(find_compiler().command)
    script.write_text(f'#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1;; esac\nexec {real} "$@"\n')
    script.chmod(0o700)
    monkeypatch.setenv("CC", str(script))
    cpu = load_target("cpu", 4)
    assert cpu.threads == 1 and "lacks OpenMP" in cpu.description
    assert ctypes.CDLL(compiled(SEVEN, cpu)).seven() == 7
    assert "run on one thread" in caplog.text


@pytest.mark.parametrize("opened", ["the folder", "its parent"])
def test_a_folder_that_others_can_write_is_not_used(home, opened):
    private = object_folder()
    assert private.parent == home.resolve()
    (home / "notes").touch()  # so the parent is not ours to close
    (private if opened == "the folder" else home).chmod(0o777)
    instead = object_folder()
    assert home.resolve() not in instead.parents and instead.stat().st_mode & 0o077 == 0


def test_the_least_recently_used_objects_go_first_and_those_in_use_stay(tmp_path):
    for hours in (0, 1, 2, 3):
        (tmp_path / f"{hours}.so").write_bytes(bytes(100))
        os.utime(tmp_path / f"{hours}.so", (0, time.time() - 3600 * hours))
    trim(tmp_path, 250)
    assert {path.stem for path in tmp_path.iterdir()} == {"0", "1"}
    trim(tmp_path, 0)
    assert {path.stem for path in tmp_path.iterdir()} == {"0"}
