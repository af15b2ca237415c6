"""The result of a search, free of any caller's names, and its stored form. Loads no solver."""

from __future__ import annotations

import json
from dataclasses import dataclass, fields
from typing import Any

from tilewright.hardware.kernel import Kernel
from tilewright.hardware.kernel_json import dump_kernel, load_kernel
from tilewright.program.graph import Graph, Program
from tilewright.program.json_graph import dump_program, load_program
from tilewright.program.limits import Limits

VERSION = 1
_NO_LIMITS = Limits(*[2**62] * len(fields(Limits)))  # the program was admitted when it was read


@dataclass(frozen=True)
class Winner:
    kernel: Kernel
    variant: Graph  # the program after its rewrites
    report: dict[str, Any]
    proofs: dict[str, str]  # by file name
    trace: str

    def to_json(self) -> str:
        arguments = tuple(buffer.name for buffer in self.kernel.arguments)
        variant = Program("variant", arguments, self.variant, len(self.variant.outputs) > 1)
        return json.dumps(
            {
                "version": VERSION,
                "kernel": dump_kernel(self.kernel),
                "variant": dump_program(variant),
                "report": self.report,
                "proofs": self.proofs,
                "trace": self.trace,
            }
        )

    @staticmethod
    def from_json(text: str) -> Winner:
        data = json.loads(text)
        if data["version"] != VERSION:
            raise ValueError(f"cannot read a winner of format version {data['version']}")
        kernel, variant = (
            load_kernel(data["kernel"]),
            load_program(data["variant"], limits=_NO_LIMITS).graph,
        )
        return Winner(kernel, variant, data["report"], data["proofs"], data["trace"])
