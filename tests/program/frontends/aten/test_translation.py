"""Translated ATen graphs give what torch gives. The interpreter stands in for the kernels here."""

import pytest
from support.torches import torch

# isort: split
from torch import nn
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch.nn import functional as F

from tilewright.program.frontends.aten.translation import Translator, fake_values, op_name
from tilewright.synthesis.plans.host import run_on_host
from tilewright.torch_backend.partition import partition
from tilewright.torch_backend.rewiring import rewired

INF = float("inf")


def interpreted(segment):
    def run(_, *tensors):
        arrays = [
            layout.array(t) for layout, t in zip(segment.reads.values(), tensors, strict=True)
        ]
        values = run_on_host(segment.model.program.graph, arrays)
        results = [layout.empty() for layout in segment.writes.values()]
        for layout, result, value in zip(segment.writes.values(), results, values, strict=True):
            layout.array(result)[...] = value
        return results

    return run


def check(function, *arguments, tolerance=None):
    """Gives the partition, and the operators that it left to torch."""
    found = []

    def compiler(module, _):
        def run(*inputs):
            translator = Translator(fake_values(module, inputs))
            found.append(parts := partition(module.graph, translator, set()))
            return rewired(module, parts, [*map(interpreted, parts.segments)])({}, *inputs)

        return make_boxed_func(run)

    torch.compiler.reset()
    ours = torch.compile(function, backend=aot_autograd(fw_compiler=compiler), fullgraph=True)
    with torch.no_grad():
        torch.manual_seed(1)
        actual = ours(*arguments)
        torch.manual_seed(1)
        expected = function(*arguments)
    close = {"rtol": tolerance, "atol": tolerance}
    torch.testing.assert_close(actual, expected, equal_nan=True, check_stride=True, **close)
    (parts,) = found
    return parts, {op_name(node): reason for node, reason in parts.reasons.items()}


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def settled(module):
    """With no parameter or statistic left at 0 or 1, where a mistake would not show."""
    generator = torch.Generator().manual_seed(0)
    for name, tensor in module.state_dict().items():
        if tensor.is_floating_point():
            tensor.uniform_(0.5 if "var" in name else -0.6, 0.7, generator=generator)
    return module.eval().requires_grad_(False)


ACTIVATIONS = (
    *(F.relu, F.relu6, F.gelu, F.silu, F.mish, F.elu, F.selu, F.softplus, F.leaky_relu),
    *(F.hardswish, F.hardsigmoid, F.glu, torch.sigmoid, torch.tanh, torch.erf, torch.ceil),
    *(F.celu, F.logsigmoid, torch.expm1, torch.log1p),
)
ON_ONE_TENSOR = {
    "activations": lambda x: [f(3 * x) for f in ACTIVATIONS] + [F.gelu(x, approximate="tanh")],
    "arithmetic": lambda x: (
        *(2 - x, 1 / x, x.sub(x[0], alpha=0.3), x.abs() ** -1.5, 2**x, x.clamp(max=0.1)),
        *(x.abs().rsqrt(), torch.lerp(x, -x, 0.2), torch.addcmul(x, x, x, value=2)),
    ),
    "masks": lambda x: (
        x.masked_fill((x > 0.1) & ~(x >= 1), -INF),
        torch.where(x.tril(1) != 0, x, 0.5) + x.triu(-1) * (x[0] < x).any(-1, keepdim=True),
    ),
    "reductions": lambda x: (
        *(x.sum(), x.mean((0, -1)), x.amax(1, keepdim=True), x.min(2).values, x.cumsum(1)),
        *(x.var(1), x.std(-1, correction=0), F.normalize(x), x.softmax(1), x.log_softmax(-1)),
        *(x.argmax(), x.floor().argmin(1, keepdim=True), *x.log().max(-1)),
    ),
    "views": lambda x: (
        torch.cat([x[:, 1::2].flip(-1), x[:, -1:] * 2], 1) + 1,
        torch.stack([a * b for a, b in zip(x.unbind(1), x.split(1, 1), strict=True)], -1),
        F.pad(x, (2, -1, 0, 1), value=0.5).permute(2, 0, 1).reshape(-1, 2).exp(),
        x.split([1, 5], -1)[1].mT.exp(),
    ),
    "positions": lambda x: (x * torch.arange(6) + torch.arange(0.5, 3.5, 0.5) + x.new_ones(4, 1),),
    "products": lambda x: (
        *(x @ x.mT, x @ x[0, 0], torch.baddbmm(x[..., :1], x, x.mT, beta=0.5, alpha=2)),
        *(torch.einsum("abc,adc->bd", x, x), F.linear(x, x[0], x[0, :, 0])),
    ),
}


@pytest.mark.parametrize("name", ON_ONE_TENSOR)
def test_operators_are_taken_and_agree_with_torch(name):
    parts, left = check(ON_ONE_TENSOR[name], random(2, 4, 6))
    assert (len(parts.segments), left) == (1, {})


IMAGE_MODELS = {
    "strided": lambda: [nn.Conv2d(4, 6, 3, 2, 1), nn.BatchNorm2d(6), nn.MaxPool2d(3, 2, 1)],
    "grouped": lambda: [nn.Conv2d(4, 4, (3, 1), dilation=2, groups=2), nn.GroupNorm(2, 4)],
    "transposed": lambda: [nn.ConvTranspose2d(4, 2, 3, 2, 1, 1), nn.AdaptiveAvgPool2d((2, 4))],
    "averaged": lambda: [nn.AvgPool2d(3, 2, 1, True, False), nn.InstanceNorm2d(4, affine=True)],
    "flattened": lambda: [nn.Flatten(2), nn.Conv1d(4, 2, 5), nn.MaxPool1d(2), nn.Linear(30, 3)],
}


@pytest.mark.parametrize("name", IMAGE_MODELS)
def test_image_layers_are_taken_and_agree_with_torch(name):
    model = settled(nn.Sequential(*IMAGE_MODELS[name]()))
    parts, left = check(model, random(2, 4, 8, 8))
    assert (len(parts.segments), left) == (1, {})


def test_channels_last_images_keep_their_strides():
    images = random(2, 4, 5, 5).contiguous(memory_format=torch.channels_last)
    parts, _ = check(lambda x: (x * 2).relu(), images)
    graph = parts.segments[0].model.program.graph
    assert graph.inputs[0].shape == graph.outputs[0].shape == (2, 5, 5, 4)


@pytest.mark.parametrize("flat", [False, True])
def test_attention_gives_zeros_to_a_query_that_sees_no_key(flat):
    mask = torch.tensor([[1, 0, 1], [0, 0, 0], [1, 1, 0]], dtype=torch.bool)

    def attention(q, mask):
        q = q[0] if flat else q  # torch has no fused kernel for three axes
        return (
            F.scaled_dot_product_attention(q, q.flip(-1), q, mask, scale=0.3),
            F.scaled_dot_product_attention(q, q[..., :2, :, :], q[..., 2:, :, :], **shared),
        )

    shared = {"is_causal": True, "enable_gqa": True}
    assert check(attention, random(2, 4, 3, 8), mask)[1] == {}


@pytest.mark.parametrize("norm_first", [False, True])
def test_a_fused_encoder_layer_is_taken_with_either_mask(norm_first):
    layer = nn.TransformerEncoderLayer(8, 2, 12, 0, "gelu", batch_first=True, norm_first=norm_first)
    layer, padding = settled(layer), torch.arange(5) >= torch.tensor([[5], [3]])
    causal = nn.Transformer.generate_square_subsequent_mask(5)

    def both(x, padding, causal):
        return layer(x, src_key_padding_mask=padding), layer(x, src_mask=causal)

    parts, left = check(both, random(2, 5, 8), padding, causal)
    assert "_transformer_encoder_layer_fwd" in map(op_name, parts.segments[0].members)
    assert left == {}


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_half_widths_and_mixed_dtypes_are_promoted_as_torch_does(dtype):
    def mixed(x, wide, counts):
        return F.layer_norm(x, [6]) * 0.5, x + wide, x * counts, x * wide[0, 0], (x > 0.1) * wide

    arguments = random(4, 6).to(dtype), random(4, 6), torch.arange(6)
    assert check(mixed, *arguments, tolerance=0.02)[1] == {}


def test_what_we_lack_is_left_with_its_reason():
    def awkward(x):
        y = (x * 2).cummax(1).values + x.double().exp().float()
        return y * F.max_pool1d(y, 5, return_indices=True)[1] + (y * 9).long() + x[:0].sum()

    parts, left = check(awkward, random(3, 5))
    assert left["cummax"] == "Tilewright has no such operator"
    assert left["exp"] == "torch.float64 is not supported"
    assert left["max_pool2d_with_indices"] == "only its first result is supported"
    assert "no elements" in left["sum"]
    assert len(parts.segments) == 3


def test_random_numbers_are_drawn_in_their_order():
    def noisy(x):
        return torch.rand_like(x.exp().cummax(0).values) + 2 * torch.rand(5)

    assert "rand" in check(noisy, random(5))[1]


def test_a_batched_linear_layer_has_no_reshape_before_its_activation():
    model = settled(nn.Sequential(nn.Linear(6, 5), nn.GELU()))
    parts, _ = check(model, random(2, 4, 6))
    kinds = {type(node.operator).__name__ for node in parts.segments[0].model.program.graph.nodes}
    assert "Contract" in kinds
    assert "Reshape" not in kinds


def test_integer_work_alone_stays_with_torch():
    parts, left = check(lambda ids: (ids + 1).cumsum(0), torch.arange(4))
    assert (parts.segments, set(left)) == ([], {"add", "cumsum"})
