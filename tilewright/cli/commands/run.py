"""What `run` does with a program, a model or a saved plan, and with its `.npz` files."""

from __future__ import annotations

import io
import json
import zipfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from tilewright.api.arrays import Signature, range_warning, widened
from tilewright.api.calling import runnable
from tilewright.api.folder import check_writable, explained, write_whole
from tilewright.api.request import Request, is_model, is_plan, located
from tilewright.cli.commands.optimize import watched_job, watched_plan
from tilewright.cli.commands.saved import read_saved, target_of, with_weights
from tilewright.cli.output.model_summary import print_model_summary
from tilewright.cli.output.summary import print_summary
from tilewright.cli.output.terminal import print_warning
from tilewright.program.errors import InputError
from tilewright.program.ir.dtypes import Array
from tilewright.program.ir.model import Model, as_model
from tilewright.server.store.blobs import digest
from tilewright.synthesis.driver.compile import Job
from tilewright.synthesis.plans.execution import run_plan


def run(request: Request, files: Archives, as_json: bool) -> None:
    if is_plan(request.file):
        saved = read_saved(request)
        target = target_of(saved, request)
        arguments = files.read_arguments(Signature.of_plan(saved.plan))
        plan, report = with_weights(saved, request), saved.report | {"cached": True}
    else:
        subject = _model_for(request, files.inputs) if is_model(request.source) else request.job()
        arguments = files.read_arguments(_signature(subject))
        if isinstance(subject, Job) and not subject.needs_plan:
            compiled = watched_job(request, subject)
            (plan, target), report = runnable(compiled), compiled.report
        else:
            planned = watched_plan(request, subject)
            plan, target, report = planned.plan, planned.target, planned.report
    results, out_of_range = run_plan(plan, target, arguments)
    files.write_results(arrays := list(map(widened, results)))
    if out_of_range:
        print_warning(range_warning(out_of_range))
    if as_json:
        return print(json.dumps({**report, "out_of_range": out_of_range}, indent=2))
    names = (f" ({port.name})" if "kernels" in report else "" for port, _ in plan.outputs)
    named = enumerate(zip(names, arrays, strict=True))
    listed = ", ".join(f"arr_{n}{name} {a.dtype}{list(a.shape)}" for n, (name, a) in named)
    origin = "the simulator" if target.timing == "simulated" else "this machine"
    summarise = print_model_summary if "kernels" in report else print_summary
    summarise(report, ("results", f"{files.outputs}, from {origin}: {listed}"))


def _signature(subject: Model | Job) -> Signature:
    if isinstance(subject, Job) and not subject.needs_plan:
        return Signature.of_program(subject.program)
    model = as_model(subject.program) if isinstance(subject, Job) else subject
    types = (node.type for node in model.program.graph.inputs)
    return Signature(list(zip(model.inputs, types, strict=False)))


def _model_for(request: Request, inputs: Path) -> Model:
    """Sizes that no flag gives are those of the arrays."""
    try:
        return request.model()
    except InputError as error:
        if error.code == "unbound_dim":
            with suppress(InputError):  # then the arrays do not settle it either
                arrays = _load_arrays(inputs, list(_load_arrays(inputs, ())))
                shapes = {name: str(list(a.shape)) for name, a in arrays.items() if a is not None}
                return replace(request, inputs={**shapes, **request.inputs}).model()
        raise


@dataclass(frozen=True)
class Archives:
    inputs: Path
    outputs: Path
    overwrite: bool = False

    def read_arguments(self, signature: Signature) -> list[Array]:
        """It checks the outputs too, so that no search is wasted."""
        with located(self.inputs):
            arguments = signature.arguments(_load_arrays(self.inputs, signature.names))
        self._check_outputs()
        return arguments

    def _check_outputs(self) -> None:
        """Only earlier results are replaced unasked, and the inputs never."""
        with explained(path := self.outputs):
            check_writable(path.parent)
            if not path.exists():
                return
            if not path.is_file():
                raise InputError("cannot_write", f"{path} is not a file", "Name an .npz file.")
            if self.inputs.exists() and path.samefile(self.inputs):
                cause = f"{path} would be lost, and it holds the inputs"
                raise InputError("would_overwrite", cause, "Choose another path for --outputs.")
            if not self.overwrite and path.stat().st_size and not _is_ours(path):
                cause = f"{path} would be lost: Tilewright did not write it, or it has been edited"
                remedy = "Choose another path for --outputs, or add --overwrite."
                raise InputError("would_overwrite", cause, remedy)

    def write_results(self, results: Sequence[Array]) -> None:
        content = io.BytesIO()
        np.savez(content, *results)
        with zipfile.ZipFile(content, "a") as archive:
            archive.comment = _mark(archive)
        self._check_outputs()  # again, since a search takes minutes
        with explained(self.outputs):
            write_whole(self.outputs.resolve(), content.getvalue())


def _mark(archive: zipfile.ZipFile) -> bytes:
    """An archive's comment, which NumPy passes over. It no longer fits once an array changes."""
    members = [(member.filename, member.file_size, member.CRC) for member in archive.infolist()]
    return f"tilewright {digest(json.dumps(members).encode())}".encode()


def _is_ours(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.comment == _mark(archive)
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False


def _load_arrays(path: Path, wanted: Sequence[str]) -> dict[str, Array | None]:
    """Every name in the archive, with its array if it is wanted. Pickles are never loaded."""
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
            return {name: archive[name] if name in wanted else None for name in archive.files}
    except Exception as error:  # a damaged archive raises anything from zlib's errors to EOFError
        cause = f"cannot read it as an .npz file: {getattr(error, 'strerror', None) or error}"
        remedy = "Save the arguments by name, as in np.savez('in.npz', x=x, w=w)."
        raise InputError("bad_array", cause, remedy) from None
