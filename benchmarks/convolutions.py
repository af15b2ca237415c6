"""Times each convolution algorithm on ResNet-50's distinct shapes, and says which one is chosen."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from typing import Any, NamedTuple

from tilewright.hardware.backend import load_target
from tilewright.hardware.target import Target
from tilewright.program.frontends.numpy import read_source
from tilewright.program.ir.graph import Graph
from tilewright.synthesis.context.context import Ablation
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.search import search

NAMES = "direct", "im2col", "matmul", "winograd"
SOURCE = """\
import numpy as np
from tilewright import ops

def layer(
    x: "{dtype}[{batch}, {channels}, {size}, {size}]",
    w: "{dtype}[{filters}, {channels}, {taps}, {taps}]",
    b: "{dtype}[{filters}]",
):
    return np.maximum(ops.conv(x, w, b, stride={stride}, padding={taps} // 2), 0)
"""


class Layer(NamedTuple):
    channels: int
    size: int  # of the input
    filters: int
    taps: int
    stride: int = 1

    def __str__(self) -> str:
        stride = f"/{self.stride}" * (self.stride > 1)
        return f"{self.taps}x{self.taps}{stride}, {self.channels} to {self.filters} at {self.size}"


def resnet_50() -> Iterator[Layer]:
    """With the stride in a bottleneck's 3 x 3 convolution, as torchvision has it."""
    yield Layer(3, 224, 64, 7, 2)
    channels, size = 64, 56
    for width, first_stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        yield Layer(channels, size, 4 * width, 1, first_stride)  # the shortcut
        for stride in (first_stride, 1):  # a stage's later blocks are like its second
            yield Layer(channels, size, width, 1)
            yield Layer(width, size, width, 3, stride)
            channels, size = 4 * width, size // stride
            yield Layer(width, size, channels, 1)


def main() -> None:
    options = _arguments()
    target = load_target(options.target, options.threads)
    policy, weights = Policy(budget=options.budget), () if options.no_const else (1, 2)
    dtype = options.dtype or ("f32" if target.threads else "bf16")
    print(f"| Layer | {' | '.join(NAMES)} | Chosen | Its workspace (KiB) | Search (s) |")
    print(f"|---|{'--:|' * len(NAMES)}---|--:|--:|")
    for layer in dict.fromkeys(resnet_50()):
        if not options.words or any(word in str(layer) for word in options.words):
            source = SOURCE.format(dtype=dtype, batch=options.batch, **layer._asdict())
            print(
                f"| {layer} | {_row(read_source(source).graph, target, policy, weights)} |",
                flush=True,
            )
    print(f"\nTimes are {target.timing} microseconds on {target.name}, with bias and ReLU,")
    print(f"in {dtype} at batch {options.batch}. The weights are {'not ' * options.no_const}const.")
    print("A time in brackets is from a second search, as the first did not find it worth timing.")


def _row(graph: Graph, target: Target, policy: Policy, weights: tuple[int, ...]) -> str:
    report = search(graph, target, policy, weights=weights).report
    chosen, found = report["algorithms"][0], _times(report)
    cells = {name: f"{time:,.0f}" for name, time in found.items() if time}
    if not all(found.values()):
        every = Ablation(pruned_algorithms=False)
        again = _times(search(graph, target, policy, weights=weights, ablation=every).report)
        missing = found.keys() - cells.keys()
        cells |= {name: f"({again[name]:,.0f})" if again[name] else "dropped" for name in missing}
    times = " | ".join(cells.get(name, "") for name in NAMES)
    figures = f"{chosen['workspace_bytes'] / 1024:,.0f} | {report['search']['seconds']:.0f}"
    return f"{times} | {chosen['name']} | {figures}"


def _times(report: dict[str, Any]) -> dict[str, float | None]:
    return {one["name"]: one["time_us"] for one in report["algorithms"]}


def _arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="only the layers that have one, such as 3x3")
    parser.add_argument("--target", default="trn1")
    parser.add_argument("--threads", type=int)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--dtype", choices=["f32", "bf16"], help="f32 on cpu, else bf16")
    parser.add_argument("--budget", type=float, help="seconds for each search")
    parser.add_argument("--no-const", action="store_true", help="transform filters at each call")
    return parser.parse_args()


if __name__ == "__main__":
    main()
