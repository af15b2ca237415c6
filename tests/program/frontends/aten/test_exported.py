"""Programs of `torch.export`, against torch."""

import numpy as np
import pytest
from support.torches import torch

# isort: split
from torch import nn

import tilewright
from tilewright import InputError
from tilewright.program.frontends.models import read_any_model
from tilewright.program.interpreter.graph import interpret
from tilewright.program.limits import DEFAULT_LIMITS


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.cell = function, nn.Linear(6, 6)

    def forward(self, x):
        return self.function(self.cell, x)


def recurrence(cell, xs):
    def step(h, x):
        return (new := torch.tanh(cell(h) + x)), new * 2

    return torch._higher_order_ops.scan(step, torch.zeros(6), xs)


def network():
    layers = nn.Conv2d(3, 5, 3, 2, 1), nn.BatchNorm2d(5), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(5, 4))


@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (network, (2, 3, 9, 8)),
        (lambda: nn.TransformerEncoderLayer(8, 2, 12, batch_first=True), (2, 5, 8)),
        (lambda: Of(recurrence), (5, 6)),
    ],
    ids=["network", "transformer", "scan"],
)
def test_an_exported_program_has_torchs_values(make, shape):
    module, x = make().eval().requires_grad_(False), torch.randn(shape)
    model = read_any_model(torch.export.export(module, (x,)), {}, {}, DEFAULT_LIMITS)
    found, wanted = interpret(model.program.graph, model.arguments([x.numpy()])), module(x)
    for one, other in zip(found, wanted if isinstance(wanted, tuple) else [wanted], strict=True):
        np.testing.assert_allclose(one, other, 1e-4, 1e-5)


@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_file_keeps_its_ranges(tmp_path):
    module, rows = Of(lambda cell, x: cell(x).relu()), {"x": {0: torch.export.Dim("n", max=40)}}
    program = torch.export.export(module, (torch.randn(5, 6),), dynamic_shapes=rows)
    torch.export.save(program, path := tmp_path / "layer.pt2")
    result = tilewright.optimize(path, target="cpu", strategy="heuristic")
    for x in (torch.randn(1, 6), torch.randn(40, 6)):
        np.testing.assert_allclose(result(x=x.numpy()), module(x).detach(), 1e-4, 1e-5)
    bias = module.cell.bias.detach().numpy()
    path.write_bytes(path.read_bytes().replace(bias.tobytes(), (-bias).tobytes()))
    with pytest.raises(InputError, match="damaged: Bad CRC"):
        tilewright.optimize(path)
    path.write_bytes(path.read_bytes()[:999])
    with pytest.raises(InputError, match=r"no \.pt2 archive"):
        tilewright.optimize(path)


def test_a_checkpoint_is_refused_with_the_cause_that_torch_only_logs(tmp_path):
    torch.save({"weight": torch.ones(2)}, path := tmp_path / "checkpoint.pt2")
    with pytest.raises(InputError, match="archive_format: file not found"):
        tilewright.optimize(path)


def test_an_operator_that_we_lack_is_named_with_its_place():
    program = torch.export.export(Of(lambda _, x: x.cummax(0).values), (torch.randn(5, 6),))
    with pytest.raises(InputError, match=rf"cummax `\w+` at {__file__}:\d+"):
        tilewright.optimize(program)


class Halves(nn.Module):
    def forward(self, x):
        return x * 2 if x.shape[0] % 2 == 0 else x


def test_a_range_must_keep_to_the_branch_that_was_traced():
    rows = [{0: torch.export.Dim.AUTO}]
    program = torch.export.export(Halves(), (torch.ones(4),), dynamic_shapes=rows)
    with pytest.raises(InputError, match=r"% 2 == 0, which does not hold at s\d+=3"):
        read_any_model(program, {}, {}, DEFAULT_LIMITS)


def test_a_file_may_have_a_derived_size(tmp_path):
    rows = [{0: 2 * torch.export.Dim("n", max=9)}]
    program = torch.export.export(Halves(), (torch.ones(4),), dynamic_shapes=rows)
    torch.export.save(program, path := tmp_path / "halves.pt2")
    (name,) = (key.name for key in program.range_constraints if key.is_Symbol)
    model = read_any_model(path, {name: 3}, {}, DEFAULT_LIMITS)
    assert model.program.graph.outputs[0].shape == (6,)
