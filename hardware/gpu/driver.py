"""Asks NVIDIA's driver about this machine's first GPU, without loading torch."""

from __future__ import annotations

import ctypes
from functools import cache
from typing import NamedTuple

from tilewright.hardware.gpu.target import Card

_OLDEST = 80
# Values of CUdevice_attribute.
_CLOCK_KHZ, _MULTIPROCESSORS, _MEMORY_KHZ, _BUS_BITS, _L2_BYTES = 13, 16, 36, 37, 38
_MAJOR, _MINOR, _SHARED_BYTES = 75, 76, 97


class Present(NamedTuple):
    model: str
    card: Card


@cache
def present_gpu() -> Present | str:
    """Or why there is none that will do."""
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return "this machine has no NVIDIA driver"
    device, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    if status := driver.cuInit(0) or driver.cuDeviceGet(ctypes.byref(device), 0):
        return f"NVIDIA's driver finds no GPU that it can use (CUDA error {status})"
    driver.cuDeviceGetName(name, len(name), device)

    def attribute(which: int) -> int:
        driver.cuDeviceGetAttribute(ctypes.byref(value := ctypes.c_int()), which, device)
        return value.value

    model, capability = name.value.decode(), 10 * attribute(_MAJOR) + attribute(_MINOR)
    if capability < _OLDEST:
        return f"the {model} has compute capability {capability / 10}, and Triton needs 8.0"
    card = Card(
        capability=capability,
        multiprocessors=attribute(_MULTIPROCESSORS),
        ghz=attribute(_CLOCK_KHZ) / 1e6,
        bytes_per_ns=2 * attribute(_MEMORY_KHZ) / 1e6 * attribute(_BUS_BITS) / 8,
        l2_bytes=attribute(_L2_BYTES),
        shared_bytes=attribute(_SHARED_BYTES),
    )
    return Present(model, card)
