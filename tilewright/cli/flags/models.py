"""The `batch` and `explain` commands. Like the others, they import their work when they run."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from tilewright.cli.flags.options import Dims, Json, NoCache, Server, Target, Types, with_policy
from tilewright.cli.request import Request, read_overrides
from tilewright.synthesis.policy import Policy


def register(app: typer.Typer) -> None:
    app.command()(explain)
    app.command()(batch)


@with_policy("const")
def explain(
    file: Annotated[Path, Argument(metavar="FILE", help="A model (.onnx), or a saved plan.json.")],
    target: Target = "trn1",
    dims: Dims = None,
    types: Types = None,
    *,
    policy: Policy,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """List the steps of a model's plan, with shapes, times and memory."""
    from tilewright.cli.commands import models

    overrides = read_overrides(dims, types)
    models.explain(Request(file, None, target, *overrides, policy, not no_cache, as_json))


@with_policy("const")
def batch(
    source: Annotated[
        Path, Argument(metavar="DIR_OR_MANIFEST", help="A folder, or a YAML or JSON manifest.")
    ],
    target: Target = "trn1",
    dims: Dims = None,
    *,
    policy: Policy,
    out: Annotated[
        Path | None,
        Option(metavar="DIR", help="Where the files go.  [default: out/NAME; none with --json]"),
    ] = None,
    workers: Annotated[
        int | None,
        Option(metavar="COUNT", min=1, help="Searches at a time.  [default: one for each core]"),
    ] = None,
    server: Server = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Optimize many models and programs, which share their kernels."""
    from tilewright.cli.commands.batch import batch

    sizes = read_overrides(dims, None)[0]
    if not batch(source, target, sizes, policy, out, workers, server, not no_cache, as_json):
        raise typer.Exit(1)
