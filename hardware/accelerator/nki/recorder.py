"""Collects the allocations and instructions of a running kernel, each with its source line."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from operator import index as integer
from typing import Any, NamedTuple

from tilewright.hardware.accelerator.nki.dead_stores import DeadStores
from tilewright.hardware.accelerator.nki.matching import loose_keywords, match_call, signatures
from tilewright.hardware.accelerator.nki.names import DTYPES, broken, dtype_name
from tilewright.hardware.accelerator.nki.source_lines import current_site
from tilewright.hardware.accelerator.nki.supplement import TIMED_ONLY
from tilewright.hardware.accelerator.nki.tiles import Assign, Kind, Site, Storage, Tile
from tilewright.hardware.accelerator.target import AcceleratorTarget
from tilewright.hardware.ir.kernel import Buffer, Call
from tilewright.hardware.ir.liveness import footprint
from tilewright.hardware.isa.instruction import Instruction, accumulation_flag
from tilewright.hardware.isa.semantics import FALSE
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.index import strides_of

MOST_INSTRUCTIONS = 3_000_000
ACTIVE: ContextVar[Recorder] = ContextVar("recorder")


@dataclass(frozen=True, eq=False)
class Form:
    """What executions of one line share, if they differ only in buffers, offsets and numbers."""

    function: str
    site: Site
    call: Call
    operands: tuple[str, ...]  # those that are tiles
    numbers: tuple[str, ...]  # the fields of the template that are numbers
    aligned: tuple[tuple[str, int], ...]  # keywords of tiles, and in how many elements
    written: tuple[int, ...]  # positions among the tiles
    overwritten: frozenset[str]  # keywords of tiles of whose old values nothing is read or left
    spill: bool = False


class Issued(NamedTuple):
    form: Form
    storages: tuple[Storage, ...]
    offsets: tuple[int, ...]
    numbers: tuple[float, ...]


@dataclass
class Launch:
    """A grid of programs, which share their tensors off the chip, and the one that is running."""

    sizes: tuple[int, ...] = ()
    program: tuple[int, ...] = ()
    tensors: list[Tile] = field(default_factory=list)
    allocated: int = 0

    def of(self, program: tuple[int, ...]) -> Launch:
        return Launch(self.sizes, program, self.tensors)

    def shared(self, tile: Tile) -> Tile:
        if self.allocated == len(self.tensors):
            self.tensors.append(tile)
        first, self.allocated = self.tensors[self.allocated], self.allocated + 1
        if first.storage.kind is not tile.storage.kind:
            cause = f"this program allocates {tile}, where the first allocated {first}"
            raise broken(cause, "Allocate the same tensors in every program.")
        return first


class Recorder:
    def __init__(self, target: AcceleratorTarget, assign: Assign) -> None:
        self.target, self._assign = target, assign
        self.issued: list[Issued] = []
        self.needless: set[int] = set()  # instructions to leave out, unless their result is used
        self.dead_stores, self.launch, self._discarding = DeadStores(), Launch(), False
        self.latest: tuple[str, Mapping[str, Any]] = "", {}  # a function and its arguments
        self.constants: dict[Tile, Array] = {}
        self.valueless: dict[str, Site] = {}  # what is timed, but not computed
        self.warnings: dict[str, Site] = {}
        self.kept: dict[object, Tile] = {}  # tiles that the stand-in made for its own use
        self._signatures = signatures(self.target)
        self._loose = loose_keywords(self._signatures)
        self._forms: dict[object, Form | InputError] = {}
        self._kinds: dict[object, tuple[Kind, tuple[int, ...], tuple[int, ...]]] = {}

    def allocate(self, shape: Sequence[int], dtype: Any, region: str) -> Tile:
        key = tuple(shape), dtype, region
        if key not in self._kinds:
            sizes = tuple(map(integer, shape))
            self._kinds[key] = self._kind(sizes, dtype, region), sizes, strides_of(sizes)
        kind, sizes, strides = self._kinds[key]
        return Tile(Storage(kind, current_site(), self._assign), 0, sizes, strides)

    def _kind(self, shape: tuple[int, ...], dtype: Any, region: str) -> Kind:
        target, name = self.target, dtype_name(dtype)
        memory = next((m for m in target.memories.values() if m.print == region), None)
        if memory is None:
            regions = ", ".join(memory.print for memory in target.memories.values())
            raise broken(f"{target.name} has no memory {region}", f"Use one of {regions}.")
        if min(shape, default=1) < 1:
            raise broken(f"the shape {list(shape)} is empty", "Make every size 1 or more.")
        if not memory.on_chip:
            flat = Buffer("", memory.name, DTYPES[name], (math.prod(shape),))
            return Kind(flat, memory, region, name, 0, math.prod(shape))
        if len(shape) < 2 or shape[0] > memory.partitions:
            remedy = f"Give it two axes or more, the first of at most {memory.partitions}."
            raise broken(f"no tile in {memory.name} has the shape {list(shape)}", remedy)
        buffer = Buffer("", memory.name, DTYPES[name], (shape[0], math.prod(shape[1:])))
        if (size := footprint(buffer, target)) > memory.bytes:
            cause = f"{name}{list(shape)} takes {size:,} bytes of each {memory.name} partition"
            raise broken(f"{cause}, which has {memory.bytes:,}", "Work on smaller tiles.")
        return Kind(buffer, memory, region, name, size, 1 if memory.bank else buffer.row)

    def issue(self, function: str, **arguments: Any) -> None:
        one, now = self.instruction(function, current_site(), arguments), len(self.issued)
        if self._discarding:
            return
        if now >= MOST_INSTRUCTIONS:
            cause = f"the kernel has more than {MOST_INSTRUCTIONS:,} instructions"
            raise InputError("limit_exceeded", cause, "Profile it at smaller sizes.")
        self.issued.append(one)
        self.latest, dst = (function, arguments), arguments["dst"]
        for storage in one.storages:
            storage.last = now
        self.dead_stores.use(arguments, one.form.overwritten)
        if function == "nisa.memset":
            self.dead_stores.fill(now, dst)
        if function != "nisa.nc_matmul":
            dst.storage.has_values |= function != "nisa.memset" or arguments["value"] != 0
            if dst.storage.sums:
                dst.storage.sums = frozenset(b for b in dst.storage.sums if not b.meets(dst.box))

    def instruction(
        self, function: str, site: Site, arguments: Mapping[str, Any], spill: bool = False
    ) -> Issued:
        """Checks a call, without recording it."""
        key: list[object] = [function, site, spill, *arguments]
        storages, offsets, numbers = [], [], {}
        for keyword, value in arguments.items():
            if type(value) is Tile:
                storage = value.storage
                place, offset = divmod(value.offset, storage.kind.period)
                key += storage.kind, value.shape, value.strides, place
                if storage.base:  # it seems longer than it is, so it may wait longer, never less
                    offset = offset * storage.kind.period // storage.base.kind.period
                    self.valueless.setdefault("a view as another dtype", site)
                storages.append(storage.base or storage)
                offsets.append(offset)
            elif type(value) in (int, float) and (function, keyword) in self._loose:
                key.append(float)
                numbers[keyword] = value
            else:
                key.append(value)
        form = self._forms.get(known := tuple(key))
        if form is None:
            try:
                form = replace(self._form(function, site, arguments, numbers), spill=spill)
            except InputError as error:
                form = error
            self._forms[known] = form
        if isinstance(form, InputError):
            raise form.with_traceback(None)
        for keyword, unit in form.aligned:
            _check_start(function, keyword, arguments[keyword], unit, self.target)
        return Issued(form, tuple(storages), tuple(offsets), tuple(numbers.values()))

    def _form(
        self, function: str, site: Site, arguments: Mapping[str, Any], numbers: Iterable[str]
    ) -> Form:
        candidates = self._signatures.get(function, ())
        call, fields = match_call(function, arguments, candidates, self.target)
        if call.instruction in TIMED_ONLY:
            self.valueless.setdefault(function, site)
        kinds = {key: value.storage.kind for key, value in arguments.items() if type(value) is Tile}
        instruction = self.target.instructions[call.instruction]
        alignment, replaced = instruction.alignment, _replaced(call, instruction)
        units = ((k, alignment(fields[k], t.memory, t.buffer.dtype)) for k, t in kinds.items())
        aligned = tuple((keyword, unit) for keyword, unit in units if unit > 1)
        tiles, loose = (tuple(fields[keyword] for keyword in some) for some in (kinds, numbers))
        written = tuple(at for at, name in enumerate(tiles) if name in instruction.written)
        overwritten = frozenset(keyword for keyword in kinds if fields[keyword] in replaced)
        return Form(function, site, call, tiles, loose, aligned, written, overwritten)

    @contextmanager
    def discarding(self) -> Iterator[None]:
        """Meanwhile instructions are checked, but leave no trace."""
        kept, self.kept, self._discarding = self.kept, {}, True
        try:
            yield
        finally:
            self.kept, self._discarding = kept, False

    def warn(self, text: str) -> None:
        self.warnings.setdefault(text, current_site())

    def allows(self, function: str, **arguments: Any) -> bool:
        try:
            match_call(function, arguments, self._signatures.get(function, ()), self.target)
        except InputError:
            return False
        return True

    def has(self, function: str) -> bool:
        return function in self._signatures


def _replaced(call: Call, instruction: Instruction) -> set[str]:
    """The results that do not depend on their old values."""
    results = instruction.meaning(call.options, call.operands).results
    names = {name for name, term in results.items() if name not in term.tensors}
    if (flag := accumulation_flag(instruction, call.options)) and call.flags[flag] == FALSE:
        names.add(instruction.result)
    return set() if instruction.picks else names


def _check_start(
    function: str, keyword: str, tile: Tile, unit: int, target: AcceleratorTarget
) -> None:
    buffer = tile.storage.kind.buffer
    if (start := tile.offset % buffer.row) % unit:
        at, multiple = start * buffer.dtype.bytes, unit * buffer.dtype.bytes
        rule = f"starts at byte {at} of its partitions, which is no multiple of {multiple}"
        remedy = f"Pad the tile, so that each part starts at a multiple of {unit} elements."
        raise broken(f"{function} breaks a rule of {target.name}: {keyword} {rule}", remedy)


def active() -> Recorder:
    if (recorder := ACTIVE.get(None)) is None:
        remedy = 'Move the code that runs a kernel under `if __name__ == "__main__":`.'
        raise InputError("kernel_failed", "the file uses NKI while it is being loaded", remedy)
    return recorder
