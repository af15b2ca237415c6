"""What `tilewright.optimize` returns."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import ArrayLike

from tilewright.api.folder import write_folder
from tilewright.synthesis.driver.compile import Compiled, Job
from tilewright.synthesis.results.headline import Headline

if TYPE_CHECKING:
    from tilewright.api.calling import Callee


class Result:
    """A proved kernel. Call it as you would the program. It runs natively if its target is `cpu`,
    and otherwise on the simulator. Any threads may call it at once."""

    def __init__(self, job: Job, answer: Compiled) -> None:
        self._job, self._answer = job, answer

    @property
    def report(self) -> dict[str, Any]:
        """What `report.json` holds."""
        return self._answer.report

    @property
    def source(self) -> str:
        """The text of `kernel.py`, or of `kernel.c`."""
        return self._answer.source

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the kernel, report, trace and proofs. Only an earlier save is replaced."""
        write_folder(Path(folder), self._answer.files)

    def __call__(self, /, *positional: ArrayLike, **named: Any) -> Any:
        """A fresh array, or a tuple of them if there are several. `out=` takes arrays to hold
        them instead. A bf16 result is `ml_dtypes.bfloat16`, but float32 from the simulator.

        Arguments that are `const` are prepared on each call; `bind` prepares them once."""
        return self._callee.call(positional, named)

    def bind(self, /, **arrays: ArrayLike) -> Callable[..., Any]:
        """A function of the other arguments. It has copies of these, as they are now."""
        return self._callee.bound(arrays)

    @cached_property
    def _callee(self) -> Callee:
        from tilewright.api.calling import program_callee  # most results are never called

        return program_callee(self._job, self._answer)

    def __repr__(self) -> str:
        report = self.report
        return f"<Result {report['function']} on {report['target']}: {Headline.of(report).time}>"
