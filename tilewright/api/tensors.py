"""Calls a plan on torch's tensors, which stay on their device."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tilewright.api.arrays import Signature
from tilewright.hardware.executable import Tensor
from tilewright.program.errors import InputError
from tilewright.program.ir.ranges import resolved, sizes_of
from tilewright.synthesis.plans.plan import Plan
from tilewright.synthesis.plans.resident import ResidentPlan


def call_on_device(
    resident: ResidentPlan,
    plan: Plan,
    signature: Signature,
    given: Sequence[Any],
    out: Sequence[Any] | None,
) -> list[Tensor]:
    """Some of `given` are tensors. Any arrays among them are copied to the same device."""
    device, names, updated = resident.device, signature.names, [old for _, old in plan.inplace]
    first, *others = (at for at, value in enumerate(given) if device.holds(value))
    place = given[first].device
    for at in (at for at in others if given[at].device != place):
        cause = f"{names[at]} is on {given[at].device}, but {names[first]} is on {place}"
        raise InputError("bad_array", cause, "Move them to one device.")

    def tensor(at: int, value: Any) -> Tensor:
        port, wanted = signature.ports[at]
        if not device.holds(value):
            found = device.uploaded(signature.argument(at, value), place)
        else:
            signature.require_shape(at, tuple(value.shape))
            found = device.converted(value, wanted.dtype.numpy_name)
            if found is not value and not (value.is_floating_point() and wanted.dtype.is_float):
                found = device.uploaded(signature.argument(at, device.downloaded(value)), place)
        if at in updated and (found is not value or value.requires_grad or _repeats(value)):
            remedy = f"Give a tensor of {wanted.dtype.numpy_name} on {place} that is not "
            remedy += "expanded and needs no gradient."
            raise InputError("bad_array", f"{port.name} cannot be updated in place", remedy)
        return found.detach() if found.requires_grad else found

    inputs = [*itertools.starmap(tensor, enumerate(given))]
    for at, old in itertools.product(range(len(inputs)), updated):
        if at != old and _share_memory(inputs[at], inputs[old]):
            if at in updated:
                cause = f"{names[old]} and {names[at]} are both updated, and overlap"
                raise InputError("bad_array", cause, "Give each memory of its own.")
            inputs[at] = inputs[at].clone()
    shapes = [wanted.shape for _, wanted in signature.ports]
    sizes = sizes_of(shapes, [tuple(x.shape) for x in inputs], names) if plan.dims else {}
    if out is not None:
        types = [(port.numpy.name, plan.tensors[t].shape) for port, t in plan.outputs]
        _check_out(out, resolved(types, sizes), place)
    pairs = zip(resident.run(inputs, sizes), plan.outputs, strict=True)
    results = [device.converted(result, port.numpy.name) for result, (port, _) in pairs]
    return results if out is None else [o.copy_(r) for o, r in zip(out, results, strict=True)]


def _share_memory(one: Tensor, other: Tensor) -> bool:
    """Whether they may, by the stretches that they lie in."""

    def stretch(tensor: Tensor) -> tuple[int, int]:
        last = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()

    starts, stops = zip(stretch(one), stretch(other), strict=True)
    return bool(max(starts) < min(stops))


def _repeats(tensor: Tensor) -> bool:
    return any(n > 1 and not step for n, step in zip(tensor.shape, tensor.stride(), strict=True))


def _check_out(
    out: Sequence[Any], types: Sequence[tuple[str, tuple[int, ...]]], place: object
) -> None:
    own = [t for t in out if getattr(t, "device", None) == place and not _repeats(t)]
    found = [(str(tensor.dtype).removeprefix("torch."), tuple(tensor.shape)) for tensor in own]
    if len(own) < len(out) or found != [*types]:
        wanted = ", ".join(f"{dtype}{[*shape]}" for dtype, shape in types)
        remedy = f"Give tensors on {place} that are not expanded, of the types {wanted}."
        raise InputError("bad_array", "`out` cannot hold the results", remedy)
