import pytest
from support.kernels import F, K, M, N, P, at, buffer, call, loop, transposed_product, vector_sum
from support.pipeline import faults

from tilewright.hardware.backend import load_target
from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.isa.semantics import FALSE
from tilewright.program.ir.dtypes import DType
from tilewright.program.ir.index import Index

HBM, SBUF, PSUM = (
    buffer("h", "hbm", 256, 1024),
    buffer("s", "sbuf", 128, 1024),
    buffer("q", "psum", 128, 512),
)
HALF = buffer("half", "sbuf", 128, 1024, dtype=DType.BF16)
TILE = {"p": 128, "f": 512}


def product(n=512, moving=SBUF):
    tiles = {"dst": at(PSUM, M, N), "stationary": at(SBUF, K, M), "moving": at(moving, K, N)}
    return call("nc_matmul", {"m": 128, "n": n, "k": 128}, flags={"accumulate": FALSE}, **tiles)


def test_sound_kernels_break_no_rule(trn1):
    assert not [*faults(transposed_product(), trn1), *faults(vector_sum(3, 100), trn1)]


@pytest.mark.parametrize(
    ("body", "complaint"),
    [
        ([call("load", TILE, dst=at(PSUM, P, F), src=at(HBM, P, F))], "dst must be in sbuf"),
        (
            [call("load", {"p": 129, "f": 8}, dst=at(SBUF, P, F), src=at(HBM, P, F))],
            "p is 129, above 128",
        ),
        (
            [call("tensor_copy", TILE, dst=at(SBUF, P, F), src=at(HALF, 0, F))],
            "take the partitions in order",
        ),
        ([product(n=513)], "n is 513, above 512"),
        ([product(moving=HALF)], "stationary.dtype == moving.dtype"),
        ([buffer("wide", "psum", 128, 513)], "larger than a bank"),
        ([buffer("tall", "sbuf", 129, 4)], "no buffer in sbuf has the shape"),
        (
            [
                call(
                    "tensor_tensor",
                    TILE,
                    {"op": "add"},
                    dst=at(SBUF, P, F),
                    data1=at(PSUM, P, F),
                    data2=at(PSUM, P, F),
                )
            ],
            "data1.memory == 'sbuf' or data2.memory == 'sbuf'",
        ),
        (vector_sum(1, 15_019).body, "180228 bytes of each sbuf partition"),
    ],
)
def test_a_broken_rule_is_named(trn1, body, complaint):
    assert any(complaint in violation for violation in faults(Kernel((), (), tuple(body)), trn1))


def transposing(instruction, step):
    """Two tiles, of which the second starts `step` elements on."""
    start, tile = Index.of("i") * step, {"p": 8, "f": 8}
    if instruction == "dma_transpose":
        one = call(instruction, tile, dst=at(SBUF, P, start + F), src=at(HBM, F, P))
    else:
        narrow = buffer("narrow", "psum", 128, 512, dtype=DType.BF16)
        one = call(instruction, tile, dst=at(narrow, F, start + P), data=at(HALF, P, F))
    return Kernel((), (), (loop("i", 2, one),))


@pytest.mark.parametrize(
    ("target", "instruction", "step", "complaint"),
    [
        ("trn1", "dma_transpose", 8, "trn1 lacks it"),
        ("trn1", "nc_transpose", 8, "dst.dtype == 'f32'"),
        ("trn2", "dma_transpose", 8, None),
        ("trn2", "dma_transpose", 12, "dst must start at a multiple of 32 bytes"),
        ("trn2", "nc_transpose", 10, None),
        ("trn2", "nc_transpose", 9, "dst must start at a multiple of 4 bytes"),
    ],
)
def test_a_chip_refuses_transpositions_that_the_simulator_runs(
    target, instruction, step, complaint
):
    chip, kernel = load_target(target), transposing(instruction, step)
    assert faults(kernel, chip) == [f"{instruction}: {complaint}"] * bool(complaint)
    assert not faults(kernel, chip.as_simulated)
