"""httpx, sync and async, above its transports so that mocked ones are seen."""

from __future__ import annotations

import importlib
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from racekit.probes.outside.sending import is_in_process, requesting
from racekit.probes.patches import Function, Patches


def attach(patches: Patches, module: str = "httpx") -> None:
    httpx = importlib.import_module(module)
    patches.wrap(httpx.Client, "_send_single_request", _observe)
    patches.wrap(httpx.AsyncClient, "_send_single_request", _observe_async)


def attach_to_httpx2(patches: Patches) -> None:
    attach(patches, "httpx2")


def _around(client: Any, request: Any) -> AbstractContextManager[object]:
    if is_in_process(client._transport_for_url(request.url)):
        return nullcontext()
    return requesting("httpx", request.method, request.url.host)


def _observe(original: Function) -> Function:
    def observed(client: Any, request: Any) -> Any:
        with _around(client, request):
            return original(client, request)

    return observed


def _observe_async(original: Function) -> Function:
    async def observed(client: Any, request: Any) -> Any:
        with _around(client, request):
            return await original(client, request)

    return observed
