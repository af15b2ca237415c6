"""The GPU targets, as a user meets them."""

import json
from importlib import metadata

import numpy as np
import pytest
from support.lookup_programs import CASES
from support.tritons import HAS_GPU, PLACE, needs_gpu, torch

import tilewright
from tilewright.hardware.backend import load_target
from tilewright.hardware.gpu.runtime.building import module_of

QUICK = {"target": "h100", "strategy": "heuristic"}


def scaled_rows(x: "f32[M, 24]", w: "f32[24]"):
    return x / np.sqrt((x * x).sum(1, keepdims=True)) * w


def expected(x, w):
    return x / x.norm(dim=1, keepdim=True) * w


@pytest.fixture(scope="module")
def result():
    return tilewright.optimize(scaled_rows, dims={"M": "1:20"}, **QUICK)


def test_without_a_gpu_every_time_is_estimated_and_the_proof_checks(result, tmp_path):
    report = result.report
    assert (report["verdict"], report["timing"], report["gpu"]["model"]) == (
        "proved",
        "estimated",
        None,
    )
    assert report["floor_us"] <= report["time_us"] and "estimated" in repr(result)
    result.save(tmp_path)
    assert json.loads((tmp_path / "trace.json").read_text())["otherData"]["timing"] == "estimated"
    assert tilewright.check(tmp_path)
    assert tilewright.optimize(scaled_rows, dims={"M": "1:20"}, **QUICK).report["cached"]


def test_tensors_stay_tensors_and_arrays_stay_arrays(result):
    x, w = torch.rand(24, 7, device=PLACE).T, torch.rand(24, device=PLACE)
    torch.testing.assert_close(result(x, w=w), expected(x, w))
    torch.testing.assert_close(result.bind(w=w)(x.double()), expected(x, w))
    out = torch.empty_like(x)
    assert result(x, w, out=out) is out
    with pytest.raises(tilewright.InputError, match="cannot hold"):
        result(x, w, out=out.int())
    found = result(x.cpu().numpy(), w.cpu().numpy())
    np.testing.assert_allclose(found, out.cpu().numpy(), rtol=1e-5, strict=True)
    with pytest.raises(tilewright.InputError, match="21"):
        result(torch.rand(21, 24, device=PLACE), w)


@pytest.mark.parametrize(
    "name",
    ["paged", "write_then_read", "add_at", "shift", "long_constants", "large_numbers", "counts"],
)
def test_lookups_and_updates(name, tmp_path):
    CASES[name].check(CASES[name].optimized(tmp_path, "h100"))


def test_a_size_may_be_only_a_value():
    def share(x: "f32[M, 3]", y: "f32[N, 3]"):
        return x.sum(0) / len(y)

    result = tilewright.optimize(share, dims={"M": "1:20", "N": "1:40"}, **QUICK)
    np.testing.assert_array_equal(result(np.ones((6, 3)), np.ones((8, 3))), [0.75] * 3)


def test_a_block_may_be_wider_than_the_usual_length_of_a_row():
    def tiled(x: "f32[M, N]"):
        return np.tile(x, (2, 2))

    result, x = tilewright.optimize(tiled, dims={"M": "1:20", "N": "1:40"}, **QUICK), np.eye(3, 37)
    np.testing.assert_array_equal(result(x), tiled(x))


def test_the_saved_function_guards_what_it_updates(tmp_path):
    swap = module_of(CASES["swap"].optimized(tmp_path, "h100").source)["f"]
    a, b = (torch.tensor(array, device=PLACE) for array in CASES["swap"].arrays())
    for other, remedy in [
        (a, "memory of its own"),
        (b[:1].expand_as(b), "memory of its own"),
        (b.clone().requires_grad_(), "no_grad"),
        (b.cpu().numpy(), "a torch tensor"),
    ]:
        with pytest.raises(ValueError, match=remedy):
            swap(a, other)
    loss, before = (a * b.clone().requires_grad_()).sum(), b.clone()
    assert torch.equal(swap(a, b)[0], before)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_index_out_of_range_is_an_error_and_nothing_is_written(tmp_path):
    write = CASES["row_in_place"].optimized(tmp_path, "h100")
    cache, row = torch.zeros(3, 50, 24, device=PLACE), torch.ones(3, 24, device=PLACE)
    with pytest.raises(tilewright.InputError, match="out of bounds"):
        write(cache, row, 50)
    assert not cache.any()
    assert write(cache, row, -1) is cache and cache[:, 49].all() and cache.count_nonzero() == 72
    with pytest.raises(tilewright.InputError, match="out of bounds"):
        CASES["columns"].optimized(tmp_path, "h100")(np.ones((300, 40)), np.arange(32, 41))


def test_torch_compile_keeps_strides_and_frozen_weights():
    torch.compiler.reset()
    layer, reports = torch.nn.Linear(16, 24).to(PLACE), []
    options = {"freeze": True, "report": reports.append, **QUICK}
    compiled = torch.compile(lambda x: layer(x).relu().T, backend="tilewright", options=options)
    with torch.no_grad():
        found, wanted = compiled(x := torch.rand(16, 20, device=PLACE).T), layer(x).relu().T
    torch.testing.assert_close(found, wanted, check_stride=True)
    assert reports[0]["taken"][0]["plan"]["target"] == "h100" and not reports[0]["left"]


@pytest.mark.skipif(HAS_GPU, reason="this machine has a GPU")
def test_a_missing_gpu_is_named(monkeypatch):
    with pytest.raises(tilewright.InputError, match=r"(?s)NVIDIA.*Choose the target h100"):
        tilewright.optimize(scaled_rows, dims={"M": 4}, target="cuda")
    monkeypatch.delenv("TRITON_INTERPRET")
    with pytest.raises(tilewright.InputError, match="needs a GPU"):
        tilewright.optimize(scaled_rows, dims={"M": "1:20"}, **QUICK)(np.ones((2, 24)), np.ones(24))


def test_a_missing_triton_is_named(monkeypatch):
    def version(package):
        raise metadata.PackageNotFoundError(package)

    monkeypatch.setattr(metadata, "version", version)
    with pytest.raises(tilewright.InputError, match=r"(?s)need triton.*gpu extra"):
        tilewright.optimize(scaled_rows, dims={"M": 5}, **QUICK)


def test_a_file_describes_another_card(tmp_path):
    text = 'extends = "h100"\nversion = 1\nname = "a100"\n[card]\ncapability = {}\n'
    (path := tmp_path / "a100.toml").write_text(text.format(80))
    assert load_target(str(path)).rates.half == 1024
    path.write_text(text.format(75))
    with pytest.raises(tilewright.InputError, match=r"card\.capability"):
        load_target(str(path))


@needs_gpu
def test_with_a_gpu_times_are_measured_and_a_call_stays_on_its_stream():
    result = tilewright.optimize(scaled_rows, dims={"M": "1:20"}, target="cuda", budget=10)
    assert result.report["timing"] == "measured" and result.report["gpu"]["model"]
    x, w = torch.rand(9, 24, device="cuda"), torch.rand(24, device="cuda")
    result(x, w)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):  # which refuses a copy to the host
        found = result(x, w)
    x.add_(1)
    graph.replay()
    torch.testing.assert_close(found, expected(x, w))
