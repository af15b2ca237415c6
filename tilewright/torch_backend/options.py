"""The `options` of `torch.compile`, checked."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NoReturn

import torch

from tilewright.api.client.remote import named_target
from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.measure.machine import cores
from tilewright.program.errors import InputError
from tilewright.synthesis.policy import Policy

_OF_THE_POLICY = ("strategy", "budget", "reproducible", "threads")
_KINDS: dict[str, tuple[Callable[[Any], bool], str]] = {
    "target": (lambda x: isinstance(x, str | os.PathLike), "a target's name or file"),
    "server": (lambda x: x is None or isinstance(x, str), "a service's URL"),
    "cache": (lambda x: isinstance(x, bool), "True or False"),
    "freeze": (lambda x: isinstance(x, bool), "True or False"),
    "max_shapes": (lambda x: type(x) is int and x > 0, "an integer of 1 or more"),
    "report": (lambda x: x is None or callable(x), "a function, such as `print`"),
}


@dataclass(frozen=True)
class Options:
    policy: Policy
    target: str = "cpu"
    server: str | None = None
    cache: bool = True
    freeze: bool = False
    max_shapes: int = 16
    report: Callable[[dict[str, Any]], object] | None = None
    has_device: bool = False  # whether the target has


def read_options(given: Mapping[str, Any], mode: str | None, on_gpu: bool = False) -> Options:
    if mode is not None:
        _refuse(f"Tilewright has no mode {mode!r}", "Leave `mode` out, and give `options`.")
    known = [*_KINDS, *_OF_THE_POLICY]
    for name, value in given.items():
        if name not in known:
            _refuse(f"there is no option {name!r}", f"Choose from: {', '.join(sorted(known))}.")
        if name in _KINDS and not _KINDS[name][0](value):
            _refuse(f"`{name}` cannot be {repr(value)[:100]}", f"Give {_KINDS[name][1]}.")
    own = {name: value for name, value in given.items() if name in _KINDS}
    own["target"] = target = os.fspath(own.get("target", "cuda" if on_gpu else Options.target))
    if own.get("server"):
        named_target(target)
    policy = {name: given[name] for name in _OF_THE_POLICY if name in given}
    if load_target(target).threads and policy.get("threads") is None:
        policy["threads"] = min(torch.get_num_threads(), cores())
    return Options(Policy.of(policy), **own, has_device=backend_of(load_target(target)).has_device)


def _refuse(cause: str, remedy: str) -> NoReturn:
    raise InputError("bad_argument", cause, remedy)
