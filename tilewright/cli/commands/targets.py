"""What `targets` does."""

from __future__ import annotations

import json
from dataclasses import asdict

from rich.text import Text

from tilewright.cli.output.summary import print_rows
from tilewright.cli.output.terminal import plain
from tilewright.hardware.backend import backend_of, load_target
from tilewright.hardware.target_file import INSTALLED
from tilewright.server.catalogue import catalogue


def targets(as_json: bool) -> None:
    if as_json:
        return print(json.dumps(asdict(catalogue()), indent=2))
    for target in map(load_target, INSTALLED):
        title = Text.assemble(plain(target.name, "bold"), plain(f": {target.description}"))
        backend, rows = backend_of(target), [("timing", str(target.timing))]
        for label, table in backend.describe().items():
            rows.append((label, "\n".join(f"{name}: {text}" for name, text in table.items())))
        print_rows(title, [*rows, ("instructions", ", ".join(backend.listing()["instructions"]))])
