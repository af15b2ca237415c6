"""The `cache` commands. Like the others, they import their work when they run."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Exit, Option, Typer

from tilewright.cli.flags.options import Json


def register(app: Typer) -> None:
    cache = Typer(help="See, ship, prune and delete what is stored.", rich_markup_mode=None)
    cache.command()(stats)
    cache.command()(export)
    cache.command("import")(import_)
    cache.command()(prune)
    cache.command()(delete)
    app.add_typer(cache, name="cache")


def stats(as_json: Json = False) -> None:
    """Count the winners, their hits, and the runs."""
    from tilewright.cli.commands import cache as caching

    caching.stats(as_json)


def export(
    file: Annotated[Path, Argument(metavar="FILE", help="Compressed if it ends in .gz.")],
    target: Annotated[str | None, Option(metavar="NAME", help="Only this target's.")] = None,
    as_json: Json = False,
) -> None:
    """Write the winners to a file."""
    from tilewright.cli.commands import cache as caching

    caching.export(file, target, as_json)


def import_(
    file: Annotated[Path, Argument(metavar="FILE", help="What `cache export` wrote.")],
    targets: Annotated[
        list[str] | None,
        Option("--target", metavar="FILE", help="A target file that they need. May be repeated."),
    ] = None,
    as_json: Json = False,
) -> None:
    """Prove each winner of a file again, and keep those that hold."""
    from tilewright.cli.commands import cache as caching

    if not caching.import_(file, targets or [], as_json):
        raise Exit(1)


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
    from tilewright.cli.commands import cache as caching

    caching.prune(older_than, everything, compact, as_json)


def delete(
    name: Annotated[str, Argument(metavar="ID", help="A run's or a batch's id, or a digest.")],
    server: Annotated[
        str | None, Option(metavar="URL", help="On this service, not in the local database.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Delete a run, a batch or an upload, with the files that nothing else needs."""
    from tilewright.cli.commands import cache as caching

    caching.delete(name, server, as_json)
