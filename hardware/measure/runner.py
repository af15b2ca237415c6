"""The child process in which candidates run. It imports only the standard library, to start fast.

Requests and replies are lines of JSON. Tensors come and go through one shared file."""

from __future__ import annotations

import ctypes
import json
import mmap
import os
import resource
import signal
import sys
import threading
import time
from contextlib import suppress

# Two bytes that, repeated, are a NaN in every float dtype, and not one that arithmetic makes.
UNWRITTEN = b"\xd5\x7f"
_HUGE = 4 << 20  # NumPy asks for huge pages from this size on
_STAGGER = 9 * 64  # so that tensors do not all start in the same cache set


class _Block:
    """Private memory, like that of an array that a caller would pass."""

    def __init__(self, size: int, number: int) -> None:
        self._start, self.size = number * _STAGGER % mmap.PAGESIZE, size
        self._pages = mmap.mmap(-1, self._start + size + 1, mmap.MAP_PRIVATE)
        if size >= _HUGE:
            with suppress(AttributeError, OSError):
                self._pages.madvise(mmap.MADV_HUGEPAGE)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self._pages, self._start))
        self.bytes = memoryview(self._pages)[self._start : self._start + size]

    def spoil(self, size: int) -> None:
        pattern = memoryview(UNWRITTEN * (1 << 16))
        for start in range(0, size, len(pattern)):
            count = min(len(pattern), size - start)
            self.bytes[start : start + count] = pattern[:count]

    def protect(self) -> None:
        """A kernel that writes to an argument then crashes, and spoils nothing for the next."""
        start, size = ctypes.c_void_p(self.address - self._start), ctypes.c_size_t(len(self._pages))
        ctypes.CDLL(None).mprotect(start, size, mmap.PROT_READ)


class _Runner:
    def __init__(
        self,
        file: int,
        places: list[list[int]],
        arguments: int,
        threads: int,
        inplace: list[list[int]],
    ) -> None:
        shared = memoryview(mmap.mmap(file, 0))
        blocks = [_Block(size, number) for number, (_, size) in enumerate(places)]
        copies = [shared[start : start + size] for start, size in places]
        pairs = list(zip(blocks, copies, strict=True))
        for block, copy in pairs[:arguments]:
            block.bytes[:] = copy
            block.protect()
        self._arguments, self._results = blocks[:arguments], pairs[arguments:]
        self._addresses, self._tensors = [block.address for block in blocks], dict[str, object]()
        self._updated = [(blocks[arguments + result], blocks[old]) for result, old in inplace]
        for result, old in inplace:
            self._addresses[old] = self._addresses[arguments + result]
        self._threads, self._workspace = threads, _Block(0, 0)
        self._libraries: dict[str, ctypes.CDLL] = {}

    def load(self, path: str, workspace: int, sizes: list[int]) -> None:
        """Also fills the results and the workspace with NaN, which maps their pages."""
        if path not in self._libraries:
            self._libraries[path], table = ctypes.CDLL(path), self._addresses + sizes
            self._tensors[path] = (ctypes.c_void_p * len(table))(*table)
        if workspace > self._workspace.size:
            self._workspace = _Block(workspace, len(self._addresses))
        self._workspace.spoil(workspace)
        for block, _ in self._results:
            block.spoil(block.size)
        for result, old in self._updated:
            result.bytes[:] = old.bytes

    def run(self, path: str, statements: int, repeats: int) -> list[float]:
        """Seconds for each statement: the mean over the faster half of the runs."""
        kernel, workspace = self._libraries[path].tw_kernel_0, self._workspace.address
        rows = [(ctypes.c_double * (statements + 1))() for _ in range(repeats)]
        given = self._tensors[path], ctypes.c_void_p(workspace), self._threads
        for marks in rows:
            kernel(*given, marks)
        rows = sorted(rows, key=lambda marks: marks[-1] - marks[0])[: (repeats + 1) // 2]
        return [sum(m[s + 1] - m[s] for m in rows) / len(rows) for s in range(statements)]

    def publish(self) -> None:
        for block, copy in self._results:
            copy[:] = block.bytes


def _die_with(parent: int) -> None:
    """A kernel that never returns would not notice that the requests have ended."""
    while os.getppid() == parent:
        time.sleep(0.25)
    os._exit(1)


def _serve() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent decides what an interruption ends
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    threading.Thread(target=_die_with, args=(int(sys.argv[1]),), daemon=True).start()
    runner = None
    for line in sys.stdin:
        action, *arguments = json.loads(line)
        reply: dict[str, object] = {"value": None}
        try:
            if action == "start":
                runner = _Runner(*arguments)
            else:
                reply = {"value": getattr(runner, action)(*arguments)}
        except (OSError, MemoryError) as error:
            reply = {"error": str(error) or "Cannot allocate memory"}
        os.write(sys.stdout.fileno(), json.dumps(reply).encode() + b"\n")


if __name__ == "__main__":
    _serve()
