"""Putting the service together, and running it on a port."""

from __future__ import annotations

import signal
import socket
from collections.abc import Callable
from importlib.metadata import version

import uvicorn
from fastapi import FastAPI

from tilewright.program.errors import InputError
from tilewright.server.settings import Settings
from tilewright.server.store.database import Database
from tilewright.server.web.guards import Access, BodyLimit, is_loopback
from tilewright.server.web.problems import answer_errors
from tilewright.server.web.routes import Service, router
from tilewright.server.workers.pool import Pool


def create_app(service: Service) -> FastAPI:
    # The interactive documentation would load its scripts from another host.
    app = FastAPI(title="Tilewright", version=version("tilewright"), docs_url=None, redoc_url=None)
    token = service.settings.token
    app.state.service = service
    app.include_router(router)
    app.add_middleware(BodyLimit, service.settings.max_source_bytes)
    app.add_middleware(Access, token.get_secret_value() if token else None)
    answer_errors(app)
    return app


def serve(
    settings: Settings, host: str, port: int, workers: int, announce: Callable[[str], None]
) -> None:
    """Serve until SIGINT or SIGTERM. `announce` gets the URL once connections are accepted."""
    with (
        _listen(host, port, settings) as listener,
        Database(settings) as database,
        Pool(database, settings, workers) as pool,
    ):
        app = create_app(Service(settings, database, pool.dispatch, lambda: server.should_exit))
        config = uvicorn.Config(app, log_config=None, access_log=False, timeout_graceful_shutdown=5)
        server: uvicorn.Server = uvicorn.Server(config)
        # uvicorn raises the signal again when it is done, which would cut short the pool's exit.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: setattr(server, "should_exit", True))
        address, bound_port = listener.getsockname()[:2]
        announce(f"http://{f'[{address}]' if ':' in address else address}:{bound_port}")
        server.run([listener])


def _listen(host: str, port: int, settings: Settings) -> socket.socket:
    if not settings.token and not is_loopback(host):
        cause = f"cannot listen on {host!r} without a token: anyone who reached it could use it"
        raise InputError("token_required", cause, "Set TILEWRIGHT_TOKEN, or use --host 127.0.0.1.")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, port), family=family, backlog=2048)
    except (OSError, TypeError, ValueError) as error:
        reason = str(getattr(error, "strerror", None) or error).partition(" (while")[0]
        cause = f"cannot listen on {host} port {port}: {reason}"
        raise InputError("cannot_listen", cause, "Choose another --port or --host.") from None
    # Connections inherit this. Without it, each reply's body waits 40 ms behind its headers.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
