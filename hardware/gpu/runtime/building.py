"""Builds Triton kernels from their text. Run as a module, it is a compiler's process, which needs
no GPU and no torch."""

from __future__ import annotations

import hashlib
import json
import linecache
import os
import re
import signal
import subprocess
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any

Json = dict[str, Any]
NAME = "launch"  # of a kernel that is built alone


@lru_cache(maxsize=1024)
def module_of(source: str) -> dict[str, Any]:
    """Triton reads a kernel's text again, so `linecache` is given it."""
    name = f"tilewright_{hashlib.sha256(source.encode()).hexdigest()[:16]}"
    linecache.cache[f"{name}.py"] = len(source), None, source.splitlines(True), f"{name}.py"
    exec(compile(source, f"{name}.py", "exec"), namespace := {"__name__": name})
    return namespace


def built(request: Json) -> Any:
    """Triton keeps it on disk, where any other process finds it."""
    import triton
    from triton.backends.compiler import GPUTarget

    aligned = {(position,): [["tt.divisibility", 16]] for position in request["aligned"]}
    function = module_of(request["source"])[NAME]
    source = triton.compiler.ASTSource(function, request["signature"], attrs=aligned)
    return triton.compile(source, GPUTarget("cuda", request["capability"], 32), request["options"])


def _resources(request: Json) -> Json:
    import triton

    kernel = built(request)
    binary = next(path for name, path in kernel.metadata_group.items() if name.endswith(".cubin"))
    command = [triton.knobs.nvidia.cuobjdump.path, "--dump-resource-usage", binary]
    command += ["--dump-sass"] * ("wgmma" in kernel.asm["ptx"])
    dump = subprocess.check_output(command, text=True)
    usage = dict(re.findall(r"(\w+):(\d+)", dump))
    return {
        "shared": kernel.metadata.shared,
        "registers": int(usage["REG"]),
        "stack": int(usage["STACK"]),
        "held_factor": _holds_a_factor(kernel.asm["ttgir"]),
        "unset_register": _reads_an_unset_register(dump),
    }


def _holds_a_factor(text: str) -> bool:
    """Whether a product needs a factor in registers from one iteration of a loop into the next.
    The ptxas of CUDA 12.8 may give those registers to another value."""
    depths = {name: len(indent) for indent, name in re.findall(r"(?m)^( +)(%\w+) =", text)}
    products = re.findall(r"(?m)^( +)(%\w+) = ttng.warp_group_dot (%\w+),.* : tensor<", text)
    overlapping = re.findall(r"warp_group_dot_wait (%\w+).*pendings = [1-9]", text)
    return any(
        result in overlapping or depths.get(factor, len(indent)) < len(indent)
        for indent, result, factor in products
    )


def _reads_an_unset_register(code: str) -> bool:
    """Whether uniform arithmetic reads a register before anything writes it. The ptxas of CUDA 12.8
    may do that to the address of a factor, where two products use the same shared memory."""
    written: set[int] = set()
    for name, result, operands in re.findall(r"\*/ +(?:@\S+ )?(\S+) (\w+),(.*);", code):
        read = {*map(int, re.findall(r"UR(\d+)", operands))}
        if name.startswith(("UIADD", "ULOP", "USHF", "ULEA", "UIMAD", "UMOV")) and read - written:
            return True
        if first := re.search(r"UR(\d+)", f"{result} {operands}"):
            written |= {int(first[1]), int(first[1]) + (".64" in name or ".WIDE" in name)}
    return False


def serve(answer: Callable[[Any], object]) -> None:
    """Requests and replies are lines of JSON. Whatever else is printed goes to standard error."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interruption ends
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    for line in sys.stdin:
        try:
            reply = {"value": answer(json.loads(line))}
        except Exception as error:
            while isinstance(cause := error.__cause__, Exception):
                error = cause
            reply = {"error": (str(error).strip() or repr(error)).splitlines()[-1][:300]}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    serve(_resources)
