"""Each kind of schedule is proved, and its Triton gives NumPy's values."""

import random
from dataclasses import replace

import numpy as np
import pytest
from support.accuracy import assert_as_accurate_as_its_source
from support.gpu_kernels import random_assembly
from support.kernels import assert_matches_numpy, outputs_of
from support.random_programs import random_program
from support.tritons import H100, runnable

from tilewright.hardware.backend import backend_of
from tilewright.hardware.gpu.launches import launches
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.context.context import opened
from tilewright.synthesis.legalize.passes import legalize
from tilewright.synthesis.policy import Policy
from tilewright.synthesis.schedulers.gpu.schedule import GpuSchedule
from tilewright.synthesis.schedulers.gpu.scheduler import GpuScheduler
from tilewright.verifier.proving import validate
from tilewright.verifier.verdicts import Proved


def source_of(arguments, body):
    typed = ", ".join(f'{name}: "{text}"' for name, text in arguments.items())
    lines = "".join(f"    {line}\n" for line in body.split("; "))
    head = "import numpy as np\nfrom numpy.lib.stride_tricks import sliding_window_view\n"
    return f"{head}def f({typed}):\n{lines}"


def proved(source, solver, widths, dims=None, **choices):
    """The program as one stage. `widths` are for its axes, in their order."""
    program = read_source(source, dims=dims or {})
    graph = legalize(program.graph, H100)[0]
    with opened(H100, Policy()) as context:
        scheduler = GpuScheduler(graph, context)
        partition = scheduler.partitioner(graph, ())
        ((stage, _),) = partition.stages
        blocks = tuple(zip(dict(stage.axes), widths, strict=True))
        if choices.get("parts"):
            choices["split"] = blocks[len(stage.loops)][0]
        if choices.get("serial"):
            choices["serial"] = stage.loops[-1:]
        schedule = replace(GpuSchedule(stage, blocks, stage.loops), **choices)
        assert scheduler.replay(scheduler.record(schedule), stage, schedule.widths) == schedule
        kernel = scheduler.assemble(partition, [schedule]).kernel
    assert isinstance(verdict := validate(kernel, graph, H100, solver), Proved), verdict
    return kernel, backend_of(H100).emit([(kernel, program)])


PRODUCT = source_of({"a": "f16[64, 72]", "b": "f16[72, 40]"}, "return np.maximum(a @ b, 0)")
RAGGED = source_of({"a": "f16[35, 37]", "b": "f16[37, 19]"}, "return a @ b")
QKV = dict.fromkeys("qkv", "f16[40, 16]")
WEIGHTS = "e = np.exp(s - s.max(1, keepdims=True)); return e @ v / e.sum(1, keepdims=True)"
ATTENTION = source_of(QKV, f"s = q @ k.T; {WEIGHTS}")
CAUSAL = source_of(
    QKV, f"s = np.where(np.arange(40)[:, None] >= np.arange(40), q @ k.T, -np.inf); {WEIGHTS}"
)
SOFTMAX = source_of(
    {"x": "f32[5, 70]"}, "e = np.exp(x - x.max(1, keepdims=True)); return e / e.sum(1)[:, None]"
)
CONVOLUTION = source_of(
    {"x": "f16[16, 5, 7]", "w": "f16[16, 16, 3, 3]"},
    "p = np.pad(x, ((0, 0), (1, 1), (1, 1))); "
    "return np.einsum('chwij,fcij->fhw', sliding_window_view(p, (3, 3), (1, 2)), w)",
)
SCAN = source_of({"x": "f32[3, 70]"}, "return np.cumsum(x, 1) * x")
FORMS = {
    "tails": (RAGGED, (16, 16, 16), {}, "tl.dot(", 1),
    "groups": (PRODUCT, (16, 32, 32), {"group": 2}, "member0", 1),
    "bulk copies": (PRODUCT, (32, 32, 32), {"bulk": True}, "out0_blocks.store", 1),
    "persistent": (PRODUCT, (32, 16, 64), {"programs": 4}, "flatten=True", 1),
    "split": (PRODUCT, (64, 64, 16), {"parts": 2}, "parts0", 2),
    "packed": (RAGGED, (32, 32, 32), {"packs": True, "bulk": True}, "packed1_blocks", 3),
    "online": (ATTENTION, (32, 16, 16, 16), {}, "scale0", 1),
    "online in parts": (ATTENTION, (64, 16, 16, 16), {"parts": 2}, "scale0", 2),
    "masked blocks": (CAUSAL, (16, 16, 16, 16), {}, "tl.range(i0 + 1)", 1),
    "long rows": (SOFTMAX, (4, 32), {"serial": True}, "scale0", 1),
    "windows": (CONVOLUTION, (16, 8, 8, 16, 1, 1), {"packs": True}, "for step in", 3),
    "whole scan": (SCAN, (2, 128), {}, "tl.cumsum", 1),
    "long scan": (SCAN, (4, 32), {}, "carry0", 2),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_is_proved_and_right(name, solver):
    source, widths, choices, mark, count = FORMS[name]
    kernel, text = proved(source, solver, widths, **choices)
    assert mark in text and len(launches(kernel.body)) == count
    assert_matches_numpy(source, kernel, H100)


def test_float32_is_never_multiplied_as_tf32(solver):
    source = RAGGED.replace("f16", "f32")
    kernel, text = proved(source, solver, (32, 32, 32))
    assert 'input_precision="ieee"' in text
    assert_matches_numpy(source, kernel, H100)


def test_a_nan_beyond_a_tail_reaches_no_other_row(solver):
    source = source_of({"a": "f16[2, 16, 24]", "b": "f16[2, 24, 16]"}, "return a @ b")
    kernel, _ = proved(source, solver, (1, 16, 16, 16), bulk=True)
    a, b = np.ones((2, 16, 24)), np.ones((2, 24, 16))
    a[1], b[1] = np.nan, np.nan
    assert (outputs_of(kernel, H100, [a, b])[0][0] == 24).all()


def test_one_kernel_serves_every_size(solver):
    source = source_of({"x": "f16[M, K]", "w": "f16[K, 16]"}, "return x @ w")
    kernel, _ = proved(source, solver, (16, 16, 16), {"M": "1:40", "K": "1:48:70"}, parts=2)
    for rows, depth in (1, 1), (17, 33), (40, 70):
        x, w = np.arange(rows * depth).reshape(rows, depth) % 5, np.ones((depth, 16))
        np.testing.assert_array_equal(outputs_of(kernel, H100, [x, w])[0], x @ w)


@pytest.mark.parametrize("seed", range(12))
def test_a_random_schedule_of_a_random_program_is_proved_and_right(seed, solver):
    source = runnable(random_program(seed, sizes=(1, 3, 17, 40))[0])
    graph = legalize(read_source(source).graph, H100)[0]
    assembly = random_assembly(graph, H100, random.Random(seed))
    assert isinstance(validate(assembly.kernel, graph, H100, solver, assembly.holds), Proved)
    assert_as_accurate_as_its_source(source, assembly.kernel, H100)
