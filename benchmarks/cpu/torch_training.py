"""A training step of a small transformer through `torch.compile`, beside eager."""

from __future__ import annotations

import argparse
import copy
import statistics
import timeit
from collections import Counter

import torch
from torch import nn

BATCH, TOKENS, WIDTH, HEADS, LAYERS, WORDS = 8, 64, 128, 4, 2, 1000


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.words, self.head = nn.Embedding(WORDS, WIDTH), nn.Linear(WIDTH, WORDS)
        form = {"dropout": 0.0, "activation": "gelu", "batch_first": True, "norm_first": True}
        layers = (
            nn.TransformerEncoderLayer(WIDTH, HEADS, 4 * WIDTH, **form) for _ in range(LAYERS)
        )
        self.layers = nn.Sequential(*layers)

    def forward(self, ids: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        logits = self.head(self.layers(self.words(ids)))
        return nn.functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strategy", default="profile")
    parser.add_argument("--budget", type=float, default=120)
    torch.manual_seed(0)
    eager, batch, reports = Transformer(), torch.randint(WORDS, (2, BATCH, TOKENS)), []
    options = vars(parser.parse_args()) | {"report": reports.append}
    ours = torch.compile(copy.deepcopy(eager), backend="tilewright", options=options)
    times = {eager: [], ours: []}

    def step(model: nn.Module) -> None:
        model.zero_grad()
        model(*batch).backward()

    for _ in range(9):
        for model, own in times.items():
            own.append(
                statistics.median(timeit.repeat(lambda m=model: step(m), number=1, repeat=21))
            )
    for one, other in zip(ours.parameters(), eager.parameters(), strict=True):
        torch.testing.assert_close(one.grad, other.grad, rtol=1e-3, atol=1e-6)
    theirs, time = (1e3 * statistics.median(own) for own in times.values())
    left = Counter(op["op"] for report in reports for op in report["left"])
    print(f"Segments: {[len(report['taken']) for report in reports]}. Left to torch: {dict(left)}")
    print(f"Eager's gradients in {time:.2f} ms; eager takes {theirs:.2f}: {theirs / time:.2f} x")


if __name__ == "__main__":
    main()
