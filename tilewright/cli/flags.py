"""The commands and their flags. Each imports its work when it runs, so `--help` is instant."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

import tilewright
from tilewright.cli.options import (
    Dims,
    File,
    Function,
    Grad,
    Json,
    NoCache,
    Server,
    Target,
    Types,
    read_sizes,
    read_types,
    with_policy,
)
from tilewright.synthesis.policy import Policy

NEGATIVE_ANSWER = 1  # an exit status

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
cache_app = typer.Typer(help="See, ship, prune and delete what is stored.", rich_markup_mode=None)
app.add_typer(cache_app, name="cache")


@app.callback(invoke_without_command=True)
def overview(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Show the version and exit.")] = False,
) -> None:
    """A superoptimizer for tensor programs: NumPy in, a proved and tuned kernel out."""
    if version:
        print(f"tilewright {tilewright.__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help())


@app.command()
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
    from tilewright.api.request import Request
    from tilewright.cli.commands.optimize import optimize

    given = file, read_sizes(dims), read_types(types), function, grad or ()
    optimize(Request(*given, target, policy, not no_cache), out, server, as_json)


@app.command("export")
@with_policy()
def export_library(
    file: File,
    out: Annotated[Path, Option(metavar="DIR", help="Where the library goes.")],
    name: Annotated[str, Option(metavar="WORD", help="Of its files and functions.")] = "model",
    function: Function = None,
    target: Target = "cpu",
    dims: Dims = None,
    types: Types = None,
    grad: Grad = None,
    *,
    policy: Policy,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Write a C library that runs a program, a model or a saved plan without Python."""
    from tilewright.api.request import Request
    from tilewright.cli.commands.export import export

    given = file, read_sizes(dims), read_types(types), function, grad or ()
    export(Request(*given, target, policy, not no_cache), out, name, as_json)


@app.command()
def verify(
    left: Annotated[
        str, Argument(metavar="FILE", help="A file with `left` and `right`, or A.py:f.")
    ],
    right: Annotated[
        str | None, Argument(metavar="[OTHER]", help="The program to replace it, as B.py:g.")
    ] = None,
    dims: Dims = None,
    types: Types = None,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="Answer `unknown` after this.  [default: 40]")
    ] = None,
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Where the proof or counterexample goes.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Prove two programs equal, or find inputs on which they differ."""
    from tilewright.api.verifier import read_pair
    from tilewright.cli.commands.verify import verify

    pair = read_pair(left, right, read_sizes(dims), read_types(types), budget)
    _exit_unless(verify(pair, out, as_json))


@app.command()
def check(
    folder: Annotated[Path, Argument(metavar="DIR", help="A folder that `optimize --out` wrote.")],
    solver: Annotated[str, Option(metavar="NAME", help="z3 or cvc5.")] = "z3",
    as_json: Json = False,
) -> None:
    """Check a result's proofs and kernels again, with no search."""
    from tilewright.cli.commands.check import show

    show(found := tilewright.check(folder, solver), folder, as_json)
    _exit_unless(bool(found))


@app.command()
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
    from tilewright.api.request import Request
    from tilewright.cli.commands.run import Archives, run

    given = file, read_sizes(dims), read_types(types), function, grad or ()
    run(
        Request(*given, target, policy, not no_cache), Archives(inputs, outputs, overwrite), as_json
    )


@app.command()
def profile(
    kernel: Annotated[Path, Argument(metavar="KERNEL.py", help="NKI source. It is executed.")],
    function: Annotated[
        str | None, Option(metavar="NAME", help="The kernel to run, if the file has several.")
    ] = None,
    inputs: Annotated[
        list[str] | None,
        Option(
            "--input",
            metavar="x=bf16[8,4]",
            help="Give an argument's type, or its value as a Python expression over the file's "
            "names and the tensors, as in n=4 or n=x.shape[0]. May be repeated.",
        ),
    ] = None,
    target: Target = "trn1",
    against: Annotated[
        str | None,
        Option(
            metavar="PROGRAM.py[:F]",
            help="Compare values with this NumPy program, and time with its optimized kernel.",
        ),
    ] = None,
    dims: Annotated[
        list[str] | None,
        Option("--dim", metavar="M=512", help="Override a size of the program. May be repeated."),
    ] = None,
    budget: Annotated[
        float | None, Option(metavar="SECONDS", help="For optimizing the program.  [default: 60]")
    ] = None,
    out: Annotated[
        Path | None,
        Option(
            metavar="DIR",
            help="Where the files go.  [default: out/FUNCTION.profile; none with --json]",
        ),
    ] = None,
    no_cache: NoCache = False,
    as_json: Json = False,
) -> None:
    """Simulate a hand-written NKI kernel, and show where its time goes."""
    from tilewright.cli.commands.profile import Against, profile

    program = Against(against, dims or [], budget, not no_cache)
    _exit_unless(profile(kernel, function, inputs or [], target, program, out, as_json))


@app.command()
@with_policy("const", "inplace")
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
    from tilewright.api.request import Request
    from tilewright.cli.commands.explain import explain

    given = file, read_sizes(dims), read_types(types)
    explain(Request(*given, None, (), target, policy, not no_cache), as_json)


@app.command()
@with_policy("const", "inplace")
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
    from tilewright.api.request import Request
    from tilewright.cli.commands.batch import batch

    request = Request(source, read_sizes(dims), {}, None, (), target, policy, not no_cache)
    _exit_unless(batch(request, out, workers, server, as_json))


@app.command()
def serve(
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Any but loopback needs TILEWRIGHT_TOKEN.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(metavar="N", min=0, max=65535, help="0 picks a free one.")] = 8000,
    workers: Annotated[
        int | None,
        Option(
            metavar="N",
            min=0,
            max=1024,
            help="Searches at once.  [default: cores, at most 4; none with a broker]",
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Serve the HTTP API, with local worker processes."""
    from tilewright.cli.commands.serve import serve

    serve(host, port, workers, as_json)


@app.command()
def worker(
    workers: Annotated[
        int | None,
        Option(metavar="N", min=1, max=1024, help="Searches at once.  [default: cores, at most 4]"),
    ] = None,
    health_file: Annotated[
        Path | None, Option(metavar="FILE", help="Touched each second that it can take runs.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Do the searches of a cluster: see TILEWRIGHT_DATABASE_URL and TILEWRIGHT_BROKER_URL."""
    from tilewright.cli.commands.serve import work

    work(workers, health_file, as_json)


@app.command()
def targets(as_json: Json = False) -> None:
    """List the installed targets."""
    from tilewright.cli.commands.targets import targets

    targets(as_json)


@cache_app.command()
def stats(as_json: Json = False) -> None:
    """Count the winners, their hits, and the runs."""
    from tilewright.cli.commands import cache

    cache.stats(as_json)


@cache_app.command()
def export(
    file: Annotated[Path, Argument(metavar="FILE", help="Compressed if it ends in .gz.")],
    target: Annotated[str | None, Option(metavar="NAME", help="Only this target's.")] = None,
    as_json: Json = False,
) -> None:
    """Write the winners to a file."""
    from tilewright.cli.commands import cache

    cache.export(file, target, as_json)


@cache_app.command("import")
def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="What `cache export` wrote.")],
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="FILE", help="A target file that they need. May be repeated."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Prove each winner of a file again, and keep those that hold."""
    from tilewright.cli.commands import cache

    _exit_unless(cache.import_(file, targets or [], as_json))


@cache_app.command()
def measured(
    file: Annotated[Path, Argument(metavar="TIMES.json", help="What on_device.py wrote.")],
    target: Annotated[
        str | None, Option(metavar="FILE", help="The target file, if they were made for one.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Rank cached kernels by their times on a device, and drop those that were wrong."""
    from tilewright.cli.commands.measured import measured

    _exit_unless(measured(file, target, as_json))


@cache_app.command()
def prune(
    older_than: Annotated[
        float | None,
        Option(metavar="DAYS", help="Runs that ended, and winners last used, this long ago."),
    ] = None,
    everything: Annotated[
        bool, Option("--all", help="Every ended run, winner and proved step.")
    ] = False,
    compact: Annotated[
        bool, Option("--compact", help="Then rewrite the database. Writers wait meanwhile.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Delete runs past their retention, and what older optimizers learned."""
    from tilewright.cli.commands import cache

    cache.prune(older_than, everything, compact, as_json)


@cache_app.command()
def delete(
    name: Annotated[str, Argument(metavar="ID", help="A run's or a batch's id, or a digest.")],
    server: Annotated[
        str | None, Option(metavar="URL", help="On this service, not in the local database.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Delete a run, a batch or an upload, with the files that nothing else needs."""
    from tilewright.cli.commands import cache

    cache.delete(name, server, as_json)


def _exit_unless(succeeded: bool) -> None:
    if not succeeded:
        raise typer.Exit(NEGATIVE_ANSWER)
