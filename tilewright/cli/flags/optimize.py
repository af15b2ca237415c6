"""The `optimize` and `run` commands. Like the others, they import their work when they run."""

from pathlib import Path
from typing import Annotated

from typer import Option

from tilewright.api.model_kinds import is_model, is_plan
from tilewright.cli.flags.options import (
    Dims,
    File,
    Function,
    Grad,
    Json,
    NoCache,
    Server,
    Target,
    Types,
    with_policy,
)
from tilewright.cli.request import Request, read_overrides
from tilewright.synthesis.policy import Policy


@with_policy()
def optimize(
    file: File,
    function: Function = None,
    target: Target = "trn1",
    dims: Dims = None,
    types: Types = None,
    grad: Grad = None,
    *,
    policy: Policy,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR", help="Where the files go.  [default: out/FUNCTION; none with --json]"
        ),
    ] = None,
    server: Server = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Find the fastest kernel that is proved equal to a program, or a plan for a model."""
    overrides = read_overrides(dims, types)
    request = Request(file, function, target, *overrides, policy, not no_cache, as_json, grad or ())
    if server is None:
        _optimize(request, out)
    else:
        _optimize_remotely(request, out, server)


@with_policy()
def run(
    file: File,
    inputs: Annotated[Path, Option(metavar="IN.npz", help="An array for each argument, by name.")],
    outputs: Annotated[Path, Option(metavar="OUT.npz", help="Where the results go, in order.")],
    overwrite: Annotated[
        bool, Option("--overwrite", help="Replace OUT.npz even if Tilewright did not write it.")
    ] = False,
    function: Function = None,
    target: Target = "trn1",
    dims: Dims = None,
    types: Types = None,
    grad: Grad = None,
    *,
    policy: Policy,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Optimize a program or model, then run or simulate it. Also runs a saved plan.json."""
    overrides = read_overrides(dims, types)
    request = Request(file, function, target, *overrides, policy, not no_cache, as_json, grad or ())
    _run(request, inputs, outputs, overwrite)


def _optimize(request: Request, out: Path | None) -> None:
    if is_model(request.file):
        from tilewright.cli.commands.models import optimize
    else:
        from tilewright.cli.commands.optimize import optimize

    optimize(request, out)


def _optimize_remotely(request: Request, out: Path | None, url: str) -> None:
    from tilewright.cli.commands import remote

    remote.optimize(request, out, url)


def _run(request: Request, inputs: Path, outputs: Path, overwrite: bool) -> None:
    from tilewright.cli.commands.archives import Archives

    if is_model(request.file):
        from tilewright.cli.commands.models import run_model as run
    elif is_plan(request.file):
        from tilewright.cli.commands.models import run_saved as run
    else:
        from tilewright.cli.commands.optimize import run

    run(request, Archives(inputs, outputs, overwrite))
