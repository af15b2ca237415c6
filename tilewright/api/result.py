"""What `tilewright.optimize` returns."""

from __future__ import annotations

import os
import warnings
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from tilewright.api import arrays
from tilewright.api.folder import write_folder
from tilewright.program.errors import InputError
from tilewright.server.job import Answer, Job


class Result:
    """A proved kernel. Call it as you would the program, and it runs on the simulator."""

    def __init__(self, job: Job, answer: Answer) -> None:
        self._job, self._answer = job, answer

    @property
    def report(self) -> dict[str, Any]:
        """What `report.json` holds."""
        return self._answer.report

    @property
    def source(self) -> str:
        """The text of `kernel.py`."""
        return self._answer.source

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the kernel, report, trace and proofs. Only an earlier save is replaced."""
        write_folder(Path(folder), self._answer.files)

    def __call__(self, /, *positional: ArrayLike, **named: ArrayLike) -> Any:
        """An array, or a tuple of them if the program returns one."""
        program = self._job.program
        given = dict(zip(program.arguments, positional, strict=False))
        if len(given) < len(positional) or not {*named} <= {*program.arguments} - {*given}:
            cause = f"the arguments do not fit {program.name}({', '.join(program.arguments)})"
            raise InputError("bad_array", cause, "Give each of them once.")
        inputs = arrays.arguments(program, given | named)
        results = arrays.simulate(self._job, self._answer.winner, inputs)
        if results.out_of_range:
            warnings.warn(arrays.range_warning(results.out_of_range), RuntimeWarning, stacklevel=2)
        return tuple(results.arrays) if program.returns_tuple else results.arrays[0]

    def __repr__(self) -> str:
        return "<Result {function} on {target}: {time_us:.1f} us {timing}>".format_map(self.report)
