"""The hardware half of a back end: all that the rest of Tilewright may ask about a target.

It loads no solver. The other half is a `Scheduler`, in `synthesis/schedulers`."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any, ClassVar, Generic, TypeVar

from pydantic import ValidationError

from tilewright.hardware.executable import Device, Executable, Interpreted
from tilewright.hardware.handwritten import Profiled
from tilewright.hardware.ir.kernel import Body, Kernel
from tilewright.hardware.ir.wellformed import malformations
from tilewright.hardware.target import Target
from tilewright.hardware.target_file import (
    INSTALLED,
    TargetFile,
    bad_target,
    installed_file,
    is_target_file,
    naming,
    read_target_file,
)
from tilewright.hardware.trials import ScriptWriter
from tilewright.program.errors import InputError, Place
from tilewright.program.ir.graph import Program

Registered = TypeVar("Registered")
Json = dict[str, Any]
Own = TypeVar("Own", bound=Target)
_FAULTS_SHOWN = 3  # a misspelt key is two: one is missing, and one unknown


class Registry(Generic[Registered]):
    """Finds a back end's class by its name. `home` names the module that registers one of ours,
    which is imported only then."""

    def __init__(self, home: str) -> None:
        self._home = home
        self._classes: dict[str, Registered] = {}

    def register(self, name: str, registered: Registered) -> None:
        self._classes[name] = registered

    def __getitem__(self, name: str) -> Registered:
        if name not in self._classes and name.isidentifier():
            try:
                import_module(module := self._home.format(name))
            except ModuleNotFoundError as error:
                if not module.startswith(str(error.name)):
                    raise
        return self._classes[name]


@dataclass(frozen=True)
class Peaks:
    """The rates that a machine was measured to reach with all threads, for each nanosecond."""

    multiply_adds: float
    sizes: tuple[int, ...]  # of working sets, in bytes, ascending
    bandwidths: tuple[float, ...]  # bytes read and written, for each of those
    busy: bool

    def bandwidth(self, working_set: int) -> float:
        """That of a set at most half as large, since one that just overflows a cache still finds
        much of itself there."""
        smaller = sum(2 * size <= working_set for size in self.sizes)
        return max(self.bandwidths[max(smaller - 1, 0) :])

    def raised_to(self, other: Peaks) -> Peaks:
        """What the machine has done once, it can do."""
        rate = max(self.multiply_adds, other.multiply_adds)
        bandwidths = tuple(map(max, self.bandwidths, other.bandwidths))
        return Peaks(rate, self.sizes, bandwidths, self.busy and other.busy)


@dataclass(frozen=True)
class Arithmetic:
    """What a kernel computes in, besides float32."""

    integers: bool = False  # int32 and int64, which wrap around, and NumPy's casts to integers
    doubles: bool = False  # float64, for the steps that NumPy does in it
    rounds_by_storing: bool = False  # and in no other way


class Backend(ABC, Generic[Own]):
    """For one target. A new back end needs only the abstract methods."""

    source_suffix: ClassVar[str]
    arithmetic: ClassVar[Arithmetic] = Arithmetic()
    packs_weights: ClassVar[bool] = False  # whether a model's kernels prepare their own, once
    packs_nibbles: ClassVar[bool] = False  # whether a launcher takes what `dtypes.packed` gives
    has_device: ClassVar[bool] = False  # whether plans run on `device`, in place of `load`

    def __init__(self, target: Own) -> None:
        self.target = target

    @staticmethod
    @abstractmethod
    def load_target(file: TargetFile, threads: int | None) -> Target:
        """A fault in the file is a `ValueError` that begins with its key."""

    @property
    @abstractmethod
    def functions(self) -> Collection[str]:
        """The elementwise primitives that a kernel can compute."""

    @property
    def indirect(self) -> Collection[str]:
        """What a kernel can do to rows that a tensor names: `read`, `replace` and `add`."""
        return ()

    @abstractmethod
    def emit(self, functions: Sequence[tuple[Kernel, Program]]) -> str:
        """One source file, with a function for each kernel in its program's names."""

    @abstractmethod
    def estimate_us(self, body: Body) -> float:
        """The cost model. It is infinite for what cannot run."""

    def simulated_us(self, kernel: Kernel) -> float | None:
        """Of a kernel of fixed sizes, if the target is simulated."""
        return None

    def violations(self, kernel: Kernel) -> Iterator[str]:
        """Each of the target's own rules that a well-formed kernel breaks, in words."""
        return iter(())

    def faults(self, kernel: Kernel) -> Iterator[str]:
        """All but an index outside its buffer, which is for the verifier to rule out."""
        for version in kernel.versions:
            malformed = list(malformations(version, self.target, self.functions))
            yield from malformed or self.violations(version)

    def obstacles(self, kernel: Kernel) -> Iterator[str]:
        """Those faults that keep a stored kernel from running."""
        return self.faults(kernel)

    def load(self, kernels: Mapping[str, Kernel]) -> Executable:
        return Interpreted(kernels, self.target)

    def device(self) -> Device:
        """If it `has_device`. Raises `InputError` if this machine lacks what that needs."""
        raise NotImplementedError

    def profile_source(
        self, file: str, function: str | None, inputs: Mapping[str, object], against: Program | None
    ) -> Profiled:
        """Of a kernel that was written by hand."""
        cause = f"hand-written kernels cannot be profiled on {self.target.name}"
        raise InputError("bad_target", cause, "Choose trn1, trn2 or a file that extends one.")

    @property
    def script_writer(self) -> ScriptWriter | None:
        """For a simulated target whose kernels a script can time on a real device."""
        return None

    # For a certificate, which may be checked on another machine.

    def portable(self) -> Json:
        """All of the target that proving and printing a kernel depend on."""
        return {"name": self.target.name}

    @staticmethod
    def restored(portable: Json) -> Target:
        if portable["name"] not in INSTALLED:
            raise ValueError(f"the target {portable['name']!r} is not installed")
        return load_target(portable["name"])

    # What is shown.

    def describe(self) -> Mapping[str, Mapping[str, str]]:
        """Small tables, by their titles, for the command line and the dashboard."""
        return {}

    def listing(self) -> Json:
        """Its own fields of an entry of `/v1/targets`."""
        return {"instructions": list(self.functions)}

    def occupancy(self, body: Body) -> dict[str, int]:
        """For each memory that a kernel must fit into, the most bytes of a partition in use."""
        return {}

    def bytes_moved(self, body: Body) -> float | None:
        """To and from main memory, if the kernel decides that."""
        return None

    # What a plan and a floor go by.

    @property
    def shortest_inner_axis(self) -> float:
        """How many features a tensor between two kernels needs to be stored channels-last."""
        return math.inf

    def moving_ns(self, count: int) -> float:
        """The least time for reading or writing so many bytes."""
        return count / self.target.peak_bytes_per_ns

    # For a target that is part of this machine.

    def provenance(self) -> Json:
        """What a report says about this machine. Raises `InputError` if it lacks a tool."""
        return {}

    def nominal(self) -> Target:
        """The target that a reproducible search chooses for."""
        return self.target

    def is_busy(self) -> bool:
        """Whether other work would slow a kernel now."""
        return False

    def measured_peaks(self, again: bool = False) -> Peaks | None:
        return None

    def adopt(self, report: Mapping[str, Any], threads: int | None = None) -> Target:
        """The target that runs a stored kernel here, which may be from another machine."""
        return self.target

    def misfit(self, report: Mapping[str, Any]) -> str | None:
        """Why another machine's winner should not stand in for a search on this one."""
        return None


BACKENDS = Registry[type[Backend[Any]]]("tilewright.hardware.{}.backend")


@lru_cache(maxsize=32)
def backend_of(target: Target) -> Backend[Any]:
    return BACKENDS[target.backend](target)


def load_target(name_or_path: str, threads: int | None = None) -> Target:
    if name_or_path in INSTALLED:
        target = _built(installed_file(name_or_path), threads)
    elif is_target_file(name_or_path):
        target = _from_file(Path(name_or_path), threads)
    else:
        remedy = f"Use {', '.join(INSTALLED)}, or the path of a .toml target file."
        raise InputError("unknown_target", f"unknown target {name_or_path!r}", remedy)
    if threads is not None and target.threads is None:
        cause = f"{target.name} is {target.timing}, and has no threads"
        raise InputError("bad_threads", cause, "Leave out threads, or choose the target cpu.")
    return target


def _built(file: TargetFile, threads: int | None) -> Target:
    with naming("backend"):
        backend = BACKENDS[file.backend]
    return backend.load_target(file, threads)


def _from_file(path: Path, threads: int | None) -> Target:
    place = Place(str(path))
    try:
        return _built(read_target_file(path), threads)
    except OSError as error:
        cause = f"cannot read the target file: {error.strerror}"
        raise InputError("unknown_target", cause, "Check the path.", place) from None
    except InputError:
        raise
    except ValidationError as error:
        faults = [f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()]
        raise bad_target("; ".join(faults[:_FAULTS_SHOWN]), place) from None
    except ValueError as error:
        raise bad_target(str(error), place) from None
