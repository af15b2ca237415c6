"""The part of `run` that programs, models and saved plans share."""

from __future__ import annotations

import json
from collections.abc import Callable, Sequence

from tilewright.api.arrays import Signature, range_warning, widened
from tilewright.cli.commands.archives import Archives
from tilewright.cli.output.summary import Report, Row
from tilewright.cli.output.terminal import print_warning
from tilewright.hardware.target import Target
from tilewright.program.ir.dtypes import Array
from tilewright.synthesis.plans.execution import run_plan
from tilewright.synthesis.plans.plan import Plan


class Run:
    """Making one checks both files, so that no search is wasted."""

    def __init__(self, signature: Signature, files: Archives, as_json: bool) -> None:
        self._arguments = files.read_arguments(signature)
        files.check_outputs()
        self._files, self._as_json, self._is_model = files, as_json, not signature.function

    def finish(
        self, plan: Plan, target: Target, report: Report, summarise: Callable[[Report, Row], None]
    ) -> None:
        results, out_of_range = run_plan(plan, target, self._arguments)
        arrays = list(map(widened, results))
        self._files.write_results(arrays)
        if out_of_range:
            print_warning(range_warning(out_of_range))
        if self._as_json:
            print(json.dumps({**report, "out_of_range": out_of_range}, indent=2))
        else:
            origin = "the simulator" if target.timing == "simulated" else "this machine"
            saved = f"{self._files.outputs}, from {origin}: {self._listed(plan, arrays)}"
            summarise(report, ("results", saved))

    def _listed(self, plan: Plan, arrays: Sequence[Array]) -> str:
        names = (f" ({port.name})" if self._is_model else "" for port, _ in plan.outputs)
        named = enumerate(zip(names, arrays, strict=True))
        return ", ".join(f"arr_{n}{name} {a.dtype}{list(a.shape)}" for n, (name, a) in named)
