"""What `optimize` and `run` do. All that can be refused is checked before the search starts."""

from __future__ import annotations

import json
from collections.abc import Sequence
from pathlib import Path

from tilewright.api.arrays import range_warning, simulate
from tilewright.api.folder import check_folder, write_folder
from tilewright.api.optimizer import do_job, read_job
from tilewright.cli import archives
from tilewright.cli.progress import watching
from tilewright.cli.summary import print_summary
from tilewright.cli.terminal import print_warning
from tilewright.program.errors import InputError, Place
from tilewright.server.job import KERNEL, PROOFS, REPORT, TRACE, Answer, Job
from tilewright.server.store.database import StoreError


def read_flags(
    file: Path,
    function: str | None,
    target: str,
    dims: Sequence[str],
    types: Sequence[str],
    budget: float | None,
) -> Job:
    return read_job(file, target, *read_overrides(dims, types), function, budget)


def read_overrides(
    dims: Sequence[str], types: Sequence[str]
) -> tuple[dict[str, int], dict[str, str]]:
    sizes = {name: _size(name, text) for name, text in _pairs("--dim", dims, "M=512").items()}
    return sizes, _pairs("--input", types, '"x=bf16[512,2048]"')


def optimize(job: Job, file: Path, out: Path | None, cache: bool, as_json: bool) -> None:
    if out is None and not as_json:
        out = Path("out", job.program.name)
    if out:
        check_folder(out)
    answer = _watched(job, file, cache)
    if out:
        write_folder(out, answer.files)
    if out is None or as_json:
        print(json.dumps(answer.report, indent=2))
    else:
        files = f"{out / KERNEL}, with {REPORT}, {TRACE} and {PROOFS}/"
        print_summary(answer.report, ("files", files))


def run(job: Job, file: Path, inputs: Path, outputs: Path, cache: bool, as_json: bool) -> None:
    arguments = archives.read_arguments(inputs, job.program)
    archives.check_results_path(outputs, inputs)
    answer = _watched(job, file, cache)
    results = simulate(job, answer.winner, arguments)
    archives.write_results(outputs, results.arrays)
    if results.out_of_range:
        print_warning(range_warning(results.out_of_range))
    if as_json:
        print(json.dumps(answer.report | {"out_of_range": results.out_of_range}, indent=2))
    else:
        saved = [f"arr_{n} {a.dtype}{list(a.shape)}" for n, a in enumerate(results.arrays)]
        print_summary(
            answer.report, ("results", f"{outputs}, from the simulator: {', '.join(saved)}")
        )


def _watched(job: Job, file: Path, cache: bool) -> Answer:
    try:
        with watching(job) as progress:
            return do_job(job, cache, progress)
    except StoreError:
        raise
    except InputError as error:  # the search sees only a graph, and cannot name the file
        raise error.at(Place(str(file))) from None


def _pairs(flag: str, words: Sequence[str], example: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for word in words:
        name, _, value = (part.strip() for part in word.partition("="))
        if not (name and value):
            remedy = f"Write it as in {flag} {example}."
            raise InputError("bad_argument", f"{flag} {word!r} is not NAME=VALUE", remedy)
        if pairs.setdefault(name, value) != value:
            raise InputError("bad_argument", f"{flag} gives {name} two values", "Give it one.")
    return pairs


def _size(name: str, text: str) -> int:
    try:
        return int(text)
    except ValueError:
        cause = f"--dim {name} cannot be {text[:100]!r}"
        raise InputError("bad_argument", cause, f"Give an integer, as in {name}=512.") from None
