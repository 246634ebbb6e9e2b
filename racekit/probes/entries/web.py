"""Where a web framework starts a request."""

from __future__ import annotations

import inspect
from typing import Any

from racekit.probes import stacks
from racekit.probes.patches import Function, Patches
from racekit.probes.units import as_async_request, as_request


def attach_to_django(patches: Patches) -> None:
    """A request to Django, from a server or from the test client."""
    from django.core.handlers.base import BaseHandler

    patches.wrap(BaseHandler, "get_response", as_request)
    patches.wrap(BaseHandler, "get_response_async", as_async_request)
    patches.wrap(BaseHandler, "make_view_atomic", _name_the_setting)


def _name_the_setting(original: Function) -> Function:
    """Marks the blocks that ATOMIC_REQUESTS adds, so that a report can name the setting."""
    from django.db.transaction import Atomic

    def make_view_atomic(handler: Any, view: Any) -> Any:
        layer = wrapped = original(handler, view)
        while layer is not view and inspect.isfunction(layer) and hasattr(layer, "__wrapped__"):
            for cell in layer.__closure__ or ():
                if isinstance(cell.cell_contents, Atomic):
                    cell.cell_contents._racekit_setting = "ATOMIC_REQUESTS"
            layer = layer.__wrapped__
        return wrapped

    return make_view_atomic


def attach_to_flask(patches: Patches) -> None:
    """A request to Flask."""
    from flask.app import Flask

    patches.wrap(Flask, "wsgi_app", as_request)


def attach_to_starlette(patches: Patches) -> None:
    """A request to Starlette or FastAPI, seen at the middleware that both put outermost."""
    from starlette.background import BackgroundTask
    from starlette.middleware.errors import ServerErrorMiddleware

    patches.wrap(ServerErrorMiddleware, "__call__", _as_request)
    patches.wrap(BackgroundTask, "__init__", _noting_the_stack)
    patches.wrap(BackgroundTask, "__call__", _below_its_scheduler)


def _as_request(original: Function) -> Function:
    entering = as_async_request(original)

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
