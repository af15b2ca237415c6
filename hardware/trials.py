"""What a script needs in order to test and time a simulated target's kernels on a real device."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tilewright.hardware.ir.kernel import Kernel
from tilewright.program.ir.graph import Graph

SCRIPT = "on_device.py"


class CandidateFile(NamedTuple):
    """It has a function `kernel`, and one named `prepare` if there are weights."""

    name: str
    text: str
    id: str  # by which the times name its kernel, whatever its rank
    kernel: Kernel


@dataclass(frozen=True)
class Trial:
    """The ranked kernels of one program."""

    name: str
    key: str  # of its winner in the cache
    source: Graph
    candidates: Sequence[CandidateFile]
    weights: Sequence[int]  # the positions of the arguments that `prepare` takes
    preparer: Kernel | None


ScriptWriter = Callable[[Sequence[Trial]], str]
