"""Compiles C to shared objects with the system's compiler, once for each source."""

from __future__ import annotations

import hashlib
import logging
import os
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from tilewright.hardware.cpu.runtime import object_cache
from tilewright.hardware.cpu.target import FLAGS, CpuTarget
from tilewright.hardware.measure.machine import this_machine
from tilewright.program.errors import InputError

_SECONDS = 300
_DIAGNOSTIC_CHARACTERS = 2000
_INSTALL = (
    "Install GCC or Clang (`apt install gcc`, `dnf install gcc`, `xcode-select --install`), "
    "or set CC to one."
)
_NONE_ON_PATH = "no cc, gcc or clang is on the PATH"
_OPENMP_PROBE = "#include <omp.h>\nint tw_probe(void) { return omp_get_max_threads(); }\n"


class CompileError(Exception):
    """The compiler refused the source. The message is what it said."""


@dataclass(frozen=True)
class Compiler:
    command: tuple[str, ...]
    identity: str  # its version line, with any flags of $CC
    openmp: bool


def find_compiler() -> Compiler:
    """$CC, or else the first of cc, gcc and clang on the PATH."""
    return _found(os.environ.get("CC", "").strip(), os.environ.get("PATH"))


def compiled(
    source: str, target: CpuTarget, *, extra_flags: Sequence[str] = (), folder: Path | None = None
) -> Path:
    """The shared object, from the cache if it is there. A `folder` of the caller's own, such as a
    temporary one for a search's candidates, takes the place of the cache."""
    compiler = find_compiler()
    if not compiler.openmp:
        _say_serial(compiler)
    openmp = ["-fopenmp"] * compiler.openmp
    return _built(compiler, source, (*FLAGS, *target.flags, *openmp, *extra_flags), folder)


def compile_many(
    sources: Sequence[str], target: CpuTarget, *, folder: Path | None = None
) -> list[Path | CompileError]:
    def attempt(source: str) -> Path | CompileError:
        try:
            return compiled(source, target, folder=folder)
        except CompileError as error:
            return error

    find_compiler()  # once, and not in each thread
    distinct = list(dict.fromkeys(sources))
    with ThreadPoolExecutor(this_machine().threads) as pool:
        objects = dict(zip(distinct, pool.map(attempt, distinct), strict=True))
    return [objects[source] for source in sources]


def linked(
    files: Mapping[str, str], sources: Mapping[str, Sequence[str]], flags: Sequence[str]
) -> bytes:
    """One shared object. `sources` are some of the files, each with more flags of its own."""
    command = [*find_compiler().command, *flags]
    with tempfile.TemporaryDirectory(prefix="tilewright-") as place:
        for name, text in files.items():
            Path(place, name).parent.mkdir(exist_ok=True)
            Path(place, name).write_text(text)
        objects = [f"{place}/{name}.o" for name in sources]
        commands = (
            [*command, *own, "-c", f"{place}/{name}", "-o", f"{place}/{name}.o"]
            for name, own in sources.items()
        )
        with ThreadPoolExecutor(this_machine().threads) as pool:
            list(pool.map(_run, commands))
        _run([*command, *objects, "-o", f"{place}/.linked", "-lm"])
        return Path(place, ".linked").read_bytes()


def kept_or_compiled(sources: Sequence[str], target: CpuTarget) -> list[Path | CompileError]:
    """Where there is no compiler, what one made of the same sources before will do."""
    keys = (hashlib.sha256("\0".join([*target.flags, s]).encode()).hexdigest() for s in sources)
    notes = [object_cache.object_folder() / f"{key[:40]}.last" for key in keys]
    try:
        built = compile_many(sources, target)
    except InputError as error:
        kept = [*filter(None, map(object_cache.noted, notes))]
        if error.code != "no_compiler" or len(kept) < len(sources):
            raise
        return [*kept]
    for note, path in zip(notes, built, strict=True):
        if isinstance(path, Path):
            object_cache.note(note, path)
    return built


@cache
def _say_serial(compiler: Compiler) -> None:
    logging.getLogger(__name__).warning(
        "%s lacks OpenMP, so kernels run on one thread. Install its runtime (libomp for Clang), "
        "or set CC to a compiler that has it.",
        compiler.identity,
    )


@cache
def _found(named: str, path: str | None) -> Compiler:
    command = _command(named, path)
    try:
        version = _run([*command, "--version"]).partition("\n")[0]
        identity = " ".join([version, *command[1:]])
        return Compiler(command, identity, _has_openmp(Compiler(command, identity, False)))
    except CompileError as error:
        cause = f"the C compiler {shlex.join(command)} does not work: {error}"
        raise InputError("no_compiler", cause, _INSTALL) from None


def _command(named: str, path: str | None) -> tuple[str, ...]:
    try:
        choices = [shlex.split(named)] if named else [["cc"], ["gcc"], ["clang"]]
    except ValueError:
        choices = []
    for program, *options in choices:
        if found := shutil.which(program, path=path):
            return (os.path.abspath(found), *options)
    lack = f"CC is {named!r}, which is no program" if named else _NONE_ON_PATH
    raise InputError("no_compiler", f"the cpu target needs a C compiler, but {lack}", _INSTALL)


def _has_openmp(compiler: Compiler) -> bool:
    """A probe that compiles stays in the cache, so later processes only look for its file."""
    try:
        _built(compiler, _OPENMP_PROBE, (*FLAGS, "-fopenmp"), None)
    except CompileError:
        _built(compiler, "#include <stdint.h>\nint32_t tw_probe;\n", FLAGS, None)
        return False
    return True


def _built(compiler: Compiler, source: str, options: Sequence[str], folder: Path | None) -> Path:
    inputs = [*compiler.command, compiler.identity, *options, source]
    key = hashlib.sha256("\0".join(inputs).encode()).hexdigest()
    path = (folder or object_cache.object_folder()) / f"{key[:40]}.so"
    if path.exists() if folder else object_cache.is_intact(path):
        return path
    try:
        _build([*compiler.command, *options], source, path)
    except (CompileError, OSError):
        for place in (path.parent, Path(tempfile.gettempdir())):
            if not object_cache.has_room(place):
                remedy = "Free some space on it, or set TMPDIR to a folder with room."
                raise InputError("store_full", f"the disk of {place} is full", remedy) from None
        raise
    if folder is None:
        object_cache.seal(path)
        object_cache.trim(path.parent)
    return path


def _build(command: Sequence[str], source: str, path: Path) -> None:
    handle, draft = tempfile.mkstemp(".part", dir=path.parent)
    os.close(handle)
    try:
        _run([*command, "-pipe", "-x", "c", "-", "-o", draft, "-lm"], source)
        if not os.path.getsize(draft):
            raise CompileError("the compiler wrote nothing")
        os.chmod(draft, 0o700)
        os.replace(draft, path)
    finally:
        Path(draft).unlink(missing_ok=True)


def _run(command: Sequence[str], text: str = "", again: bool = True) -> str:
    """A failure is tried again, since one of the compiler's processes may have been killed."""
    try:
        done = subprocess.run(command, input=text.encode(), capture_output=True, timeout=_SECONDS)
    except subprocess.TimeoutExpired:
        raise CompileError(f"the compiler took more than {_SECONDS} s") from None
    except OSError as error:
        raise CompileError(str(error)) from None
    if done.returncode and again:
        return _run(command, text, again=False)
    if done.returncode:
        said = done.stderr.decode(errors="replace").strip()[:_DIAGNOSTIC_CHARACTERS]
        raise CompileError(said or f"the compiler ended with status {done.returncode}")
    return done.stdout.decode(errors="replace")
