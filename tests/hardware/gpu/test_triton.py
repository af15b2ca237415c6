"""What the printer and Triton make of a kernel, which no proof covers."""

import json
import random
import re
import runpy
from dataclasses import replace

import ml_dtypes
import numpy as np
import pytest
from support.gpu_kernels import random_assembly
from support.kernels import outputs_of
from support.tritons import H100, PLACE, needs_gpu, torch

from tilewright.hardware.backend import backend_of
from tilewright.hardware.gpu.launches import violations
from tilewright.hardware.gpu.runtime import building
from tilewright.hardware.gpu.runtime.compiler import Refused, builds_of
from tilewright.hardware.ir.kernel import Kernel
from tilewright.hardware.ir.serialize import dump_kernel, load_kernel
from tilewright.program.frontends.numpy import read_source
from tilewright.synthesis.legalize.passes import legalize
from tilewright.synthesis.schedulers.gpu.schedule import GpuSchedule
from tilewright.synthesis.schedulers.gpu.scheduler import GpuPartitioner
from tilewright.synthesis.schedulers.gpu.tuning import GpuTuner

SPECIAL = [0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 3, -7, 41, 1e-40, 1e-20, 100, -100, 1e30]
SPECIAL += [465, 61440, 2**23 + 1, np.inf, -np.inf, np.nan]


def kernel_of(source):
    graph = legalize(read_source(source).graph, H100)[0]
    return random_assembly(graph, H100, random.Random(0)).kernel


def on_special_values(expressions):
    source = "import ml_dtypes\nimport numpy as np\n"
    source += f'def f(a: "f32[484]", b: "f32[484]"):\n    return {expressions},\n'
    exec(source, scope := {})
    a, b = (grid.ravel() for grid in np.meshgrid(*[np.float32(SPECIAL)] * 2))
    with np.errstate(all="ignore"):
        wanted = [np.asarray(one).astype(np.float64) for one in scope["f"](a, b)]
    return zip(outputs_of(kernel_of(source), H100, [a, b]), wanted, strict=True)


def test_exact_steps_have_numpys_bits():
    steps = "np.rint(a), np.floor(a), np.floor(a / b), np.maximum(a, b), a * b - 1 < 0, "
    for found, wanted in on_special_values(steps + "a.astype(np.float16), np.isnan(a) | (a != b)"):
        np.testing.assert_array_equal(found, wanted)


def test_functions_are_near_numpys():
    steps = "np.exp(a), np.log(a), np.tanh(a), np.sqrt(a), np.cos(a), a ** b, a / b"
    for found, wanted in on_special_values(steps):
        np.testing.assert_allclose(found, wanted, rtol=2e-6, atol=1e-44)


@needs_gpu  # the interpreter has no true fused multiply-add, bf16 or fp8
def test_remainders_and_narrow_floats_have_numpys_bits():
    narrow = (ml_dtypes.bfloat16, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2)
    casts = ", ".join(f"a.astype(ml_dtypes.{dtype.__name__})" for dtype in narrow)
    for found, wanted in on_special_values(f"a % b, {casts}"):
        np.testing.assert_array_equal(found, wanted)
    for found, wanted in on_special_values("a // b"):
        np.testing.assert_allclose(found, wanted, rtol=2e-7)


def test_extremes_keep_a_nan():
    source = 'def f(x: "f32[3, 9]"):\n    return x.max(1), x.min(1)\n'
    (x := np.arange(27.0).reshape(3, 9))[1, 4] = np.nan
    np.testing.assert_array_equal(outputs_of(kernel_of(source), H100, [x]), [x.max(1), x.min(1)])


@pytest.mark.parametrize(
    "names", ["tl torch triton", "_dense INF device", "ValueError out0 range", "größe num_warps i"]
)
def test_a_users_names_hide_none_of_ours(names, tmp_path):
    name, x, y = names.split()
    source = f'def {name}({x}: "f32[3, 5]", {y}: "f32[5]"):\n    return ({x} * {y}).max(1)\n'
    text = backend_of(H100).emit([(kernel_of(source), read_source(source))])
    (tmp_path / "kernel.py").write_text(text, "utf-8")
    function = runpy.run_path(str(tmp_path / "kernel.py"))[name]
    a, b = torch.rand(5, 3, device=PLACE).T, torch.rand(5, device=PLACE)
    assert torch.equal(function(**{x: a, y: b}), (a * b).amax(1))
    with pytest.raises(ValueError, match=rf"{y} must be torch.float32 \[5\]"):
        function(a, b.double())


def test_a_large_tensor_is_addressed_in_64_bits():
    for rows, wide in (2**14, False), (2**16, True):
        source = f'def f(x: "f16[{rows}, 65536]"):\n    return x.T + 1\n'
        stage, buffers = GpuPartitioner(H100)(read_source(source).graph, ()).stages[0]
        tuner = GpuTuner(stage, H100, lambda: True, False)
        (build,) = builds_of(Kernel((*buffers.values(),), (), tuner.body(tuner.seeds[0])), H100, {})
        assert ("tl.program_id(0).to(tl.int64)" in build.request) == wide


def build_of(source, widths, **choices):
    ((stage, _),) = GpuPartitioner(H100)(legalize(read_source(source).graph, H100)[0], ()).stages
    tuner = GpuTuner(stage, H100, lambda: True, False)
    blocks = zip(stage.extents, widths, strict=True)
    body = tuner.body(replace(GpuSchedule(stage, (*blocks,), stage.loops), **choices))
    kernel = load_kernel(dump_kernel(Kernel((*tuner.buffers.values(),), (), body)))
    return [*violations(kernel.body)] or builds_of(kernel, H100, {})[0]


PRODUCT = 'def f(x: "bf16[256, 1024]", w: "bf16[1024, 256]"):\n    return x @ w'


def test_a_kernel_beyond_the_shared_memory_is_refused():
    with pytest.raises(Refused, match="more shared memory"):
        build_of(PRODUCT, (64, 64, 256), stages=5, bulk=True).require_fit(H100)


def test_a_factor_with_another_use_is_loaded_again():
    """With one load for both, Triton gives x two buffers for three stages, which is a race."""
    build = build_of(f"{PRODUCT} / (x * x).sum(1, keepdims=True)", (64, 64, 32), stages=3)
    assert len(re.findall(r"tl.load\(t_ptr ", json.loads(build.request)["source"])) == 2
    assert build.require_fit(H100)["shared"] >= 3 * 2 * (64 * 32 * 2)


def test_a_pipelined_load_is_a_factor_in_one_way_only():
    source = 'def f(q: "bf16[64, 64]", k: "bf16[256, 64]"):\n    return np.tanh(q @ k.T) @ k'
    assert build_of(f"import numpy as np\n{source}", (64, 64, 32), stages=3) == [
        "a pipelined load is a factor in two ways"
    ]


@pytest.mark.parametrize("left", ["x * x", "x.astype(w.dtype)"])
def test_a_computed_left_factor_is_not_pipelined_on_a_group_of_warps(left):
    source = PRODUCT.replace("x @ w", f"({left}) @ w")
    source = source.replace("bf16[256,", "i8[256,") if "astype" in left else source
    assert "computed left factor" in build_of(source, (64, 64, 32), stages=3)[0]
    assert not build_of(source, (32, 64, 32), stages=3).require_fit(H100)["held_factor"]


def test_a_factor_that_is_held_in_registers_across_a_loop_is_noticed():
    product = "      %d = ttng.warp_group_dot %a, %b, %c {isAsync = true} : tensor<64x16xbf16> * x"
    assert building._holds_a_factor(f"    %a = arith.truncf %x\n    scf.for\n{product}")
    inside = f"    scf.for\n      %a = arith.truncf %x\n{product}\n"
    for pendings in 0, 3:
        waiting = f"      %e:2 = ttng.warp_group_dot_wait %d, %b {{pendings = {pendings} : i32}}"
        assert building._holds_a_factor(inside + waiting) == bool(pendings)


@pytest.mark.parametrize(("source", "unset"), [("UR14", False), ("UR15", False), ("UR18", True)])
def test_a_register_that_is_read_before_it_is_set_is_noticed(source, unset):
    code = "/*0010*/  ULDC.64 UR14, c[0x0][0x208] ;\n"
    code += f"/*0020*/  @UP1 UIADD3 UR18, UP0, {source}, 0x20, URZ ;\n/*0030*/  UMOV UR4, UR18 ;"
    assert building._reads_an_unset_register(code) == unset
