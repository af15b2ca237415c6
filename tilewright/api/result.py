"""What `tilewright.optimize` returns."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import ArrayLike

from tilewright.api.folder import write_folder
from tilewright.hardware.target import Target
from tilewright.synthesis.driver.compile import Compiled
from tilewright.synthesis.results.headline import Headline

if TYPE_CHECKING:
    from tilewright.api.calling import Callee
    from tilewright.synthesis.plans.plan import Plan


class Planned(Protocol):
    """A compiled model, from this process or from a service."""

    @property
    def plan(self) -> Plan: ...

    @property
    def target(self) -> Target: ...

    @property
    def report(self) -> dict[str, Any]: ...

    @property
    def source(self) -> str: ...

    @property
    def files(self) -> dict[str, bytes]: ...


class Result:
    """A proved kernel, or a plan of them. Call it as you would the program or model. It runs
    natively on `cpu` and on a GPU, where torch's CUDA tensors stay on their device. A chip's runs
    on the simulator. Any threads may call it at once."""

    def __init__(self, compiled: Compiled | Planned, as_tuple: bool = False) -> None:
        self._compiled, self._as_tuple = compiled, as_tuple

    @property
    def report(self) -> dict[str, Any]:
        """What `report.json` holds."""
        return self._compiled.report

    @property
    def source(self) -> str:
        """The text of `kernel.py` or `kernel.c`, or of every file in a plan's `kernels/`."""
        return self._compiled.source

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write the kernels, report, traces and proofs, and a plan with its weights. Only an
        earlier save is replaced."""
        write_folder(Path(folder), self._compiled.files)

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
        from tilewright.api.calling import Callee, runnable  # most results are never called

        if isinstance(compiled := self._compiled, Compiled):
            return Callee(*runnable(compiled), compiled.job.program.name, self._as_tuple)
        as_tuple = self._as_tuple or len(compiled.plan.outputs) > 1
        return Callee(compiled.plan, compiled.target, None, as_tuple)

    def __repr__(self) -> str:
        report = self.report
        return f"<Result {report['function']} on {report['target']}: {Headline.of(report).time}>"
