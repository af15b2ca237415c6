"""What `serve` does."""

from __future__ import annotations

import json
import logging
import os

from tilewright.server.settings import read_settings
from tilewright.server.web import app


def serve(host: str, port: int, workers: int | None, as_json: bool) -> None:
    settings = read_settings()
    count = min(os.cpu_count() or 1, 4) if workers is None else workers
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")

    def announce(url: str) -> None:
        access = "the token is required" if settings.token else "this machine only"
        line = f"Serving {url} with {count} worker{'s' * (count != 1)}; {access}. Ctrl-C stops it."
        print(json.dumps({"url": url, "workers": count}) if as_json else line, flush=True)

    app.serve(settings, host, port, count, announce)
