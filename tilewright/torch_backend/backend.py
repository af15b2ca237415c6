"""What `torch.compile(model, backend="tilewright")` calls for each graph that it captures."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._dynamo.backends.common import aot_autograd
from torch._functorch.aot_autograd import make_boxed_func
from torch._functorch.partitioners import min_cut_rematerialization_partition

from tilewright.torch_backend.options import Options, read_options
from tilewright.torch_backend.specialising import Specialising


def backend(
    module: torch.fx.GraphModule,
    examples: Sequence[Any],
    options: Mapping[str, Any] | None = None,
    mode: str | None = None,
) -> Any:
    """AOT autograd turns the graph into ATen operators without mutation. Changes to inputs
    become copies at its end, and it rebuilds the results that are views of them."""
    on_gpu = any(isinstance(given, torch.Tensor) and given.is_cuda for given in examples)
    checked = read_options(options or {}, mode, on_gpu)

    def for_training(aten: torch.fx.GraphModule, _: Sequence[Any]) -> Any:
        _drop_empty_parts(aten)
        return make_boxed_func(Specialising(aten, (), checked).run)

    return aot_autograd(
        fw_compiler=for_training,
        bw_compiler=for_training,
        inference_compiler=lambda aten, _: _for_inference(aten, checked),
        partition_fn=min_cut_rematerialization_partition,
        keep_inference_input_mutations=True,
    )(module, examples)


def _for_inference(aten: torch.fx.GraphModule, options: Options) -> Any:
    _drop_empty_parts(aten)
    traced = torch._guards.TracingContext.get().fw_metadata
    changed = {at for at, given in enumerate(traced.input_info) if given.mutates_data}
    inputs = aten.graph.find_nodes(op="placeholder")
    static = {inputs[at] for at in {*traced.static_input_indices} - changed}
    weights = static | {*aten.graph.find_nodes(op="get_attr")} if options.freeze else set()
    run: Callable[..., Any] = Specialising(aten, weights, options).run
    return make_boxed_func(run)


def _drop_empty_parts(aten: torch.fx.GraphModule) -> None:
    """A cache begins as an empty tensor, which no graph of ours can hold."""
    for node in aten.graph.find_nodes(op="call_function", target=torch.ops.aten.cat.default):
        parts, *rest = node.args
        kept = [part for part in parts if not _is_empty(part.meta["val"])]
        if any(part.meta["val"].dtype is node.meta["val"].dtype for part in kept):
            node.args = kept, *rest
    aten.graph.eliminate_dead_code()
    aten.recompile()


def _is_empty(tensor: torch.Tensor) -> bool:
    return any(type(size) is int and not size for size in tensor.shape)
