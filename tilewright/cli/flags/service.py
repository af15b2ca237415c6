"""The commands of the service. Like the others, they import their work when they run."""

from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from tilewright.cli.flags import cache
from tilewright.cli.flags.options import Json


def register(app: Typer) -> None:
    app.command()(serve)
    app.command()(worker)
    cache.register(app)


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
    from tilewright.cli.commands import serve as serving

    serving.serve(host, port, workers, as_json)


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
    from tilewright.cli.commands import serve as serving

    serving.work(workers, health_file, as_json)
