"""A request to Starlette or FastAPI, seen at the middleware that both put outermost."""

from __future__ import annotations

from typing import Any

from starlette.background import BackgroundTask
from starlette.middleware.errors import ServerErrorMiddleware

from racekit.probes import stacks, units
from racekit.probes.patches import Function, Patches


def attach(patches: Patches) -> None:
    patches.wrap(ServerErrorMiddleware, "__call__", _as_request)
    patches.wrap(BackgroundTask, "__init__", _noting_the_stack)
    patches.wrap(BackgroundTask, "__call__", _below_its_scheduler)


def _as_request(original: Function) -> Function:
    entering = units.as_async_request(original)

    async def call(middleware: Any, scope: Any, receive: Any, send: Any) -> Any:
        # A mounted application has this middleware too, and serves the same request.
        fresh = scope["type"] != "lifespan" and "router" not in scope
        return await (entering if fresh else original)(middleware, scope, receive, send)

    return call


def _noting_the_stack(original: Function) -> Function:
    def init(task: Any, /, *args: Any, **kwargs: Any) -> None:
        original(task, *args, **kwargs)
        task._racekit_stack = stacks.capture()

    return init


def _below_its_scheduler(original: Function) -> Function:
    async def call(task: Any) -> Any:
        with stacks.scheduled_by(getattr(task, "_racekit_stack", []), call.__code__):
            return await original(task)

    return call
