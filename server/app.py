"""Puts the service together, and runs it on a port."""

from __future__ import annotations

import gc
import signal
import socket
from collections.abc import Callable
from contextlib import nullcontext
from importlib.metadata import version
from types import FrameType
from typing import Any

import uvicorn
from fastapi import FastAPI

from tilewright.program.errors import InputError
from tilewright.server.dashboard.site import add_dashboard, show_problem
from tilewright.server.settings import Settings
from tilewright.server.store.database import Database
from tilewright.server.web import batch_routes, routes, upload_routes
from tilewright.server.web.guards import Access, BodyLimit, is_loopback
from tilewright.server.web.metrics import Observe
from tilewright.server.web.problems import handle_errors
from tilewright.server.web.service import Service
from tilewright.server.workers.cluster import Broker
from tilewright.server.workers.loop import WorkerLoop


def create_app(service: Service) -> FastAPI:
    # The interactive documentation would load its scripts from another host.
    app = FastAPI(
        title="Tilewright",
        version=version("tilewright"),
        docs_url=None,
        redoc_url=None,
        generate_unique_id_function=lambda route: route.name,
    )
    token = service.settings.token
    app.state.service = service
    for module in (upload_routes, routes, batch_routes):  # a form must meet its own route first
        app.include_router(module.router)
    add_dashboard(app)
    app.add_middleware(BodyLimit, service.settings.max_source_bytes)
    app.add_middleware(Access, token.get_secret_value() if token else None)
    app.add_middleware(Observe, service.metrics)
    handle_errors(app, show_problem)
    _document_token(app)
    return app


def _document_token(app: FastAPI) -> None:
    """`Access` asks for it before any route is chosen, so the routes cannot declare it."""
    generate = app.openapi

    def described() -> dict[str, Any]:
        schema = generate()
        schema["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
        return schema | {"security": [{"token": []}, {}]}

    app.openapi = described  # type: ignore[method-assign]


def serve(
    settings: Settings, host: str, port: int, workers: int, announce: Callable[[str], None]
) -> None:
    """Serve until SIGINT or SIGTERM. `announce` gets the URL once connections are accepted."""
    with (
        _listen(host, port, settings) as listener,
        Broker(settings.broker_url) if settings.broker_url else nullcontext() as broker,
        Database(settings) as database,
        (loop := WorkerLoop(database, settings)).running(workers),
    ):

        def dispatch() -> None:
            loop.wake()
            if broker:
                broker.wake()

        states = (lambda: loop.is_draining), (lambda: loop.can_work)
        app = create_app(Service(settings, database, dispatch, *states))
        server = _Server(app, loop)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        # Requests wait while the collector walks every module, or a large graph over and over.
        gc.freeze()
        gc.set_threshold(20_000, 20, 20)
        address, bound_port = listener.getsockname()[:2]
        announce(f"http://{f'[{address}]' if ':' in address else address}:{bound_port}")
        server.run([listener])


class _Server(uvicorn.Server):
    def __init__(self, app: FastAPI, loop: WorkerLoop) -> None:
        config = uvicorn.Config(
            app,
            log_config=None,
            access_log=False,
            timeout_graceful_shutdown=5,
            # Longer than clients and proxies keep a connection, so that they close it first.
            timeout_keep_alive=75,
        )
        super().__init__(config)
        self._loop = loop

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        self._loop.drain(patiently=sig == signal.SIGTERM)
        self.should_exit = True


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
