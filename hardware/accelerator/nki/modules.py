"""The modules that a kernel imports in place of AWS's: `nki`, and the older `neuronxcc.nki`."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any, NoReturn

from tilewright.hardware.accelerator.nki import arithmetic, isa, language
from tilewright.hardware.accelerator.nki.launch import decorator
from tilewright.hardware.accelerator.nki.legacy.isa import ISA
from tilewright.hardware.accelerator.nki.legacy.language import language_names
from tilewright.hardware.accelerator.nki.names import DTYPE_NAMES, unsupported
from tilewright.hardware.accelerator.nki.objects import NKIObject

# A kernel may import these, or keep them in a table, as long as it does not call them.
_ISA = """activate2 dma_compute nc_n_gather nonzero_with_count
    dropout exponential local_gather nc_matmul_mx
    quantize_mx rand2 register_alloc register_load register_move register_store rng select_reduce
    sendrecv sequence_bounds tensor_scalar_cumulative"""
_COLLECTIVES = """all_gather all_reduce all_to_all collective_permute collective_permute_implicit
    rank_id reduce_scatter ReplicaGroup"""
_CONSTANTS = "dge_mode dma_engine engine matmul_perf_mode nc_version oob_mode reduce_cmd"


class _Annotation:
    """Such as `nki.typing.tensor`, which says nothing that the stand-in needs."""

    def __class_getitem__(cls, _: object) -> type:
        return cls


def stand_ins() -> dict[str, ModuleType]:
    contents = _current() | _legacy()
    modules = {name: ModuleType(name) for name in contents}
    for name, module in modules.items():
        vars(module).update(contents[name], __path__=[])
        parent, _, own = name.rpartition(".")
        if parent:
            setattr(modules[parent], own, module)
    return modules


def _current() -> dict[str, Mapping[str, object]]:
    dtypes = {name: name for name in DTYPE_NAMES} | {"bool_": "bool"}
    types = _annotations("tensor dtype") | {"NKIObject": NKIObject}
    return {
        "nki": {"jit": decorator(legacy=False), "simulate": _unchanged, **types},
        "nki.isa": _refusals("nisa", _ISA.split()) | _public(isa),
        "nki.isa.constants": _constants(),
        "nki.language": types | _public(language) | arithmetic.FUNCTIONS | dtypes,
        "nki.typing": _annotations("tensor mutable_tensor"),
        "nki.collectives": _refusals("nki.collectives", _COLLECTIVES.split()),
    }


def _legacy() -> dict[str, Mapping[str, object]]:
    launchers = dict.fromkeys(
        ["jit", "baremetal", "benchmark", "profile", "trace"], decorator(True)
    )
    engines = {name: value for name, value in vars(isa).items() if name.endswith("_engine")}
    host = _refusals("nki", ["simulate_kernel"]) | _annotations("tensor")
    return {
        "neuronxcc": {},
        "neuronxcc.nki": launchers | host,
        "neuronxcc.nki.isa": ISA | _constants() | engines,
        "neuronxcc.nki.isa.constants": _constants(),
        "neuronxcc.nki.language": language_names(),
        "neuronxcc.nki.typing": _annotations("tensor mutable_tensor"),
        "neuronxcc.nki.compiler": {
            "skip_middle_end_transformations": _unchanged,
            "enable_stack_allocator": _unchanged,
            "no_reorder": lambda: None,
        },
        "neuronxcc.nki.compiler.sbuf": _allocators(language.sbuf),
        "neuronxcc.nki.compiler.psum": _allocators(language.psum),
    }


def _public(module: ModuleType) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if not name.startswith("_")}


def _constants() -> dict[str, object]:
    return {name: getattr(isa, name) for name in _CONSTANTS.split()}


def _annotations(names: str) -> dict[str, object]:
    return dict.fromkeys(names.split(), _Annotation)


def _allocators(memory: str) -> dict[str, object]:
    """Addresses are ignored, as in the current API."""
    return dict.fromkeys(["alloc", "mod_alloc", "auto_alloc"], lambda *_, **__: memory)


def _unchanged(kernel: Any) -> Any:
    return kernel


def _refusals(module: str, names: Iterable[str]) -> dict[str, object]:
    """Each is a class, so that it can stand in an annotation too."""

    def refuse(cls: type, *_: object, **__: object) -> NoReturn:
        raise unsupported(f"{module}.{cls.__name__}")

    return {name: type(name, (), {"__new__": refuse}) for name in names}
