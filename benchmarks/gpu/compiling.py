"""Has Triton compile a proved kernel of each program of the suite, in its own dtypes, for an H100.
It needs no GPU."""

from __future__ import annotations

import sys
from concurrent.futures import ProcessPoolExecutor

from cases import SUITE

from tilewright.hardware.backend import load_target
from tilewright.hardware.gpu.runtime.compiler import builds_of
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.search import search


def row(name: str) -> str:
    target, graph = load_target("h100"), read_source(SUITE[name].program.read_text()).graph
    kernel = search(graph, target, Policy("heuristic")).kernel
    usages = [build.require_fit(target) for build in builds_of(kernel, target, {})]
    most = (max(usage[key] for usage in usages) for key in ("registers", "shared"))
    return f"| {name} | {len(usages)} | {' | '.join(map(str, most))} |"


if __name__ == "__main__":
    print("| Program | Launches | Registers | Shared bytes |", "|---|--:|--:|--:|", sep="\n")
    with ProcessPoolExecutor(2) as pool:
        sys.stdout.writelines(f"{line}\n" for line in pool.map(row, SUITE))
