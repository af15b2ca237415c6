"""`torch.compile(..., backend="tilewright")` from end to end, against torch without it."""

import gc
import logging
import tracemalloc
import weakref

import numpy as np
import pytest
from support.torches import torch

# isort: split
from support import servers
from torch import nn

from tilewright import InputError
from tilewright.program.frontends.aten.tensors import Layout
from tilewright.synthesis.driver import call_timing
from tilewright.synthesis.plans import slicing
from tilewright.torch_backend.options import read_options
from tilewright.torch_backend.report import summary

close = torch.testing.assert_close
NUMPYS = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
CALL = {"time_us": 1234.0, "host_us": 0.0, "runs": 7, "busy": False}


@pytest.fixture(autouse=True)
def _inference(monkeypatch):
    monkeypatch.setattr(call_timing, "ask_child", lambda *_: CALL)  # it would start a process
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def compiled(model, dynamic=None, **options):
    """The compiled model, and the list that its reports go to."""
    reports = []
    options = {"strategy": "heuristic", "threads": 1, "report": reports.append} | options
    return torch.compile(model, backend="tilewright", dynamic=dynamic, options=options), reports


@pytest.mark.parametrize("target", ["cpu", "trn1"])
def test_f16_operators_keep_their_inner_products_in_float32(target):
    def block(q, x):
        attended = nn.functional.scaled_dot_product_attention(q, q, q)
        return attended, nn.functional.layer_norm(x, (64,)), torch.floor(x * 0.37)

    q, x = (torch.randn(1, 1, 32, 64) * 60).half(), (torch.randn(8, 64) * 400).half()
    close(compiled(block, target=target, threads=None)[0](q, x), block(q, x), rtol=2e-3, atol=2e-3)


def layer():
    return nn.Sequential(nn.Linear(96, 48), nn.ReLU())


@pytest.mark.parametrize("options", [{}, {"freeze": True}])
def test_a_model_runs_as_proved_kernels_and_follows_its_parameters(options):
    model, x = layer(), torch.randn(4, 96)
    ours, reports = compiled(model, **options)
    first = ours(x)
    close(first, kept := model(x))
    changes = (
        lambda weight: weight[3, 5].add_(9),
        lambda _: model.load_state_dict(layer().state_dict()),
        lambda weight: setattr(weight, "data", torch.randn(48, 96)),
        lambda _: model.load_state_dict(layer().state_dict(), assign=True),
    )
    for change in changes:
        change(model[0].weight)
        close(ours(x), model(x))
    close(first, kept)
    ((taken,),) = (report["taken"] for report in reports)
    assert (taken["ops"], reports[0]["left"]) == (["addmm", "relu"], [])
    assert (taken["plan"]["verdict"], taken["plan"]["covered"]) == ("proved", 1)
    assert "us measured for a whole call" in summary(reports[0])


def test_modules_that_share_a_graph_keep_their_own_weights_and_can_be_freed():
    run, reports = compiled(lambda model, x: model(x), freeze=True)
    one, other, x = layer(), layer(), torch.randn(4, 96)
    close([run(model, x) for model in (one, other, one)], [one(x), other(x), one(x)])
    assert len(reports) == 1
    storage = weakref.ref(other[0].weight.untyped_storage())
    del other
    gc.collect()
    assert storage() is None


def test_changes_that_torch_does_not_count_are_seen_by_default():
    model, x = layer(), torch.ones(4, 96)
    ours, _ = compiled(model)
    ours(x)
    changes = (
        lambda weight: weight.data[3, 5].fill_(50),
        lambda weight: weight.detach().numpy()[7].fill(1),
        lambda weight: weight.data.mul_(-2),
    )
    for change in changes:
        change(model[0].weight)
        close(ours(x), model(x))


@pytest.mark.parametrize("freeze", [False, True])
def test_weights_are_followed_when_torch_moves_their_memory(freeze):
    """The table is read in place, and is large enough to be unmapped when it is freed."""
    model, ids = nn.Sequential(nn.Embedding(2**20 + 1, 8), nn.Tanh()), torch.tensor([5, 2**20])
    ours, _ = compiled(model, freeze=freeze)
    ours(ids)
    model.share_memory()
    close(ours(ids), model(ids))


@pytest.mark.parametrize("freeze", [False, True])
def test_a_call_leaves_arguments_weights_and_results_resizable(freeze):
    model, x = layer(), torch.randn(4, 96)
    y, expected = compiled(model, freeze=freeze)[0](x), model(x)
    for tensor in (x, y, model[0].weight.detach()):
        assert tensor.untyped_storage().resizable()
    close(y.resize_(100, 48)[:4], expected)


def test_the_place_of_an_extreme_is_found_by_a_kernel():
    x = torch.randint(4, (4, 19, 2**14)).float()
    x[0, 5:7, 1], x[1, :, 2], x[2, 9, 3] = torch.nan, -torch.inf, torch.inf
    ours, reports = compiled(lambda x: (x.argmax(1), x + 1))
    close(ours(x), (x.argmax(1), x + 1), equal_nan=True)
    ((taken,),) = (report["taken"] for report in reports)
    assert not taken["plan"]["host_ops"]


def test_a_large_batch_runs_in_slices(monkeypatch):
    monkeypatch.setattr(slicing, "_LARGE", 100)
    monkeypatch.setattr(slicing, "_SLICE", 100)
    model, x = layer(), torch.randn(7, 96)
    ours, reports = compiled(lambda x: model(x[1:]), freeze=True)
    close(ours(x), model(x[1:]))
    assert reports[0]["taken"][0]["slices"] == 3


@pytest.mark.parametrize("target", ["cpu", "trn1"])
def test_activations_keep_their_tails(target):
    def activations(x):
        F = nn.functional
        softplus = F.softplus(x), F.softplus(x, beta=2, threshold=5), F.mish(x), F.logsigmoid(x)
        return *softplus, F.elu(x), F.celu(x, 0.5)

    sizes = torch.tensor([1e-20, 1e-7, 1e-3, 0.7, 5, 12, 17, 40])
    x = torch.cat([sizes, -sizes])
    ours, reports = compiled(activations, target=target, threads=1 if target == "cpu" else None)
    close(ours(x), [y.float() for y in activations(x.double())], rtol=3e-6, atol=0)
    assert (reports[0]["left"], reports[0]["taken"][0]["plan"]["host_ops"]) == ([], [])


def test_one_plan_serves_all_symbolic_sizes():
    def scaled(x):
        return x * x.shape[0] + 1

    ours, reports = compiled(scaled, dynamic=True, max_shapes=1)
    for shape in ((2, 7), (3, 7), (5000, 2), (4, 33)):
        close(ours(x := torch.randn(shape)), scaled(x))
    assert len(reports) == 1 and not reports[0]["left"]


def test_a_size_may_be_a_number_that_no_tensor_has_as_an_axis():
    def share(x, b):
        return b / x.shape[0]

    ours, reports = compiled(share)
    for rows in (5, 7, 300):
        torch._dynamo.mark_dynamic(x := torch.ones(rows, 4), 0)
        close(ours(x, b := torch.randn(4)), share(x, b))
    assert len(reports) == 1 and reports[0]["taken"]


def test_a_strided_convolution_takes_images_of_any_size():
    model = nn.Conv2d(3, 4, 3, stride=2, padding=1)
    ours, reports = compiled(model, dynamic=True)
    for shape in ((9, 12), (20, 7)):
        close(ours(x := torch.randn(1, 3, *shape)), model(x))
    assert len(reports) == 1


def test_twenty_lengths_compile_twice_and_keep_nothing_for_each():
    layer = nn.Linear(16, 16)

    def model(x):
        return (layer(x) @ x.mT).softmax(-1) @ x

    ours, reports = compiled(model, freeze=True)
    for length in (40, 39):
        ours(torch.randn(1, length, 16))
    tracemalloc.start()
    for length in range(38, 18, -1):
        close(ours(x := torch.randn(1, length, 16)), model(x), rtol=1e-4, atol=1e-5)
    arrays = tracemalloc.take_snapshot().filter_traces([NUMPYS]).traces
    tracemalloc.stop()
    assert len(reports) == 2 and sum(trace.size for trace in arrays) < 4 * 40 * 16 * 4


def test_what_cannot_be_symbolic_is_compiled_for_each_shape_until_the_limit(caplog):
    def stepped(x):
        return x[:, :: x.shape[0]] * 2 + 1

    ours, reports = compiled(stepped, dynamic=True, max_shapes=2)
    for rows in (2, 3, 2, 4, 5, 3):
        close(ours(x := torch.randn(rows, 17)), stepped(x))
    assert [report["inputs"] for report in reports] == [["float32[2, 17]"], ["float32[3, 17]"]]
    assert caplog.text.count("max_shapes") == 1


def test_mutation_aliasing_and_strides_are_as_in_torch(caplog):
    def awkward(x, gaps, turned):
        x[0].add_(gaps[0])
        y = turned * gaps
        return x[1], y, y[1:], turned * gaps, y.median(1).values, x.double().exp()

    def arguments():
        torch.manual_seed(1)
        return torch.randn(3, 4), torch.randn(3, 8)[:, ::2], torch.randn(4, 3).T

    ours, reports = compiled(awkward)
    with caplog.at_level(logging.INFO, "tilewright.torch"):
        results = ours(*(given := arguments()))
    close(results, awkward(*(theirs := arguments())), check_stride=True)
    close(given, theirs)
    row, y, tail, twin = (result.untyped_storage().data_ptr() for result in results[:4])
    assert row == given[0].data_ptr()
    assert y == tail != twin
    assert "mul" in reports[0]["taken"][0]["ops"]
    assert f"left to torch: median at {__file__}" in caplog.text


def test_an_embedding_in_bfloat16_refuses_the_indices_that_torch_does():
    with torch.inference_mode():
        model = nn.Sequential(nn.Embedding(9, 8), nn.Tanh()).bfloat16()
        ours, reports = compiled(model)
        close(ours(ids := torch.tensor([8, 0, 3])), model(ids))
        for stray in (9, -1):
            with pytest.raises(IndexError):
                ours(torch.tensor([0, stray, 0]))
    assert reports[0]["taken"][0]["ops"] == ["embedding", "tanh"]


def test_the_forward_and_the_backward_graph_both_become_kernels():
    words, norm, mix = nn.Embedding(9, 8, padding_idx=2), nn.LayerNorm(8), nn.Conv1d(5, 5, 3, 1, 1)
    weights = [*words.parameters(), *norm.parameters(), *mix.parameters()]

    def loss(ids, labels):
        x = norm(mix(words(ids)))[:, None]
        attended = nn.functional.scaled_dot_product_attention(x, x, x, is_causal=True)
        return nn.functional.cross_entropy(attended.flatten(0, 2), labels)

    given = torch.randint(9, (2, 5)), torch.tensor([0, 7, -100, 3, 3] * 2)
    ours, reports = compiled(loss)
    with torch.enable_grad():
        close(
            *(torch.autograd.grad(f(*given), weights) for f in (ours, loss)), rtol=1e-4, atol=1e-5
        )
    assert [len(report["taken"]) for report in reports] == [1, 1]


def test_a_service_does_the_searches(home):
    model, x = layer(), torch.randn(4, 96)
    with servers.serving(home.with_name("service")) as service:
        close(compiled(model, server=service.url)[0](x), model(x))
        assert [run["status"] for run in service.get("/v1/runs").json()["runs"]] == ["succeeded"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dense_tensors_are_not_copied_in_or_out(dtype):
    tensor = torch.randn(2, 3, 4).to(dtype).permute(2, 0, 1)
    layout = Layout.of(tensor)
    assert layout.array(tensor).ctypes.data == tensor.data_ptr()
    layout.array(result := layout.empty())[...] = layout.array(tensor)
    close(result, tensor, check_stride=True)
    assert layout.start(tensor) == tensor.data_ptr()


def test_a_kernel_reads_a_copy_of_a_tensor_that_is_not_as_it_was_traced():
    tensor = torch.randn(4, 3).T
    layout, odd = Layout.of(tensor), torch.frombuffer(bytearray(49), dtype=tensor.dtype, offset=1)
    for other in (tensor.contiguous(), tensor.double(), tensor._neg_view(), odd.view(4, 3).T):
        assert not layout.start(other) and layout.start(layout.copy(other))
        close(layout.copy(other), other.float())
    assert not layout.start(tensor[:1])
    with pytest.raises(ValueError, match="shape"):
        layout.copy(tensor[:1])


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"thread": 2}, "no option 'thread'"),
        ({"threads": 0}, "threads cannot be 0"),
        ({"target": "gpu"}, "unknown target"),
        ({"strategy": "best"}, "strategy cannot be"),
        ({"report": True}, "`report` cannot be True"),
    ],
)
def test_bad_options_are_refused(options, words):
    with pytest.raises(InputError, match=words):
        read_options(options, None)


def test_a_cache_is_updated_where_it_lies():
    def step(keys, values, table, ids, position):
        rows = nn.functional.embedding(ids, table)
        keys.index_copy_(0, position, rows)
        values[2:5] = rows * 2
        return keys @ rows.T

    given = torch.randn(9, 20), torch.randn(9, 20), torch.randn(50, 20), torch.tensor([4, 49, 0])
    given += (torch.tensor([8, 0, 3]),)
    (ours, reports), copies = compiled(step), [tensor.clone() for tensor in given]
    close((ours(*given), given), (step(*copies), copies))
    assert len(reports[0]["taken"]) == 1 and not reports[0]["left"]
    for stray in (50, -1):
        with pytest.raises(IndexError):
            ours(*given[:3], torch.tensor([4, stray, 0]), given[4])


def test_a_copy_of_an_updated_input_keeps_its_old_values_across_segments():
    def step(c):
        old = c.clone()
        c.add_(1)
        return c.cumprod(0) + old

    given, copy = torch.ones(3), torch.ones(3)
    close((compiled(step)[0](given), given), (step(copy), copy))
