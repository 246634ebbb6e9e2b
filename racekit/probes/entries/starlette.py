"""A request to Starlette or FastAPI, seen at the middleware that both put outermost."""

from __future__ import annotations

from typing import Any

from starlette.middleware.errors import ServerErrorMiddleware

from racekit.probes import units
from racekit.probes.patches import Function, Patches


def attach(patches: Patches) -> None:
    patches.wrap(ServerErrorMiddleware, "__call__", _as_request)


def _as_request(original: Function) -> Function:
    entering = units.as_async_request(original)

    async def call(middleware: Any, scope: Any, receive: Any, send: Any) -> Any:
        # A mounted application has this middleware too, and serves the same request.
        fresh = scope["type"] != "lifespan" and "router" not in scope
        return await (entering if fresh else original)(middleware, scope, receive, send)

    return call
