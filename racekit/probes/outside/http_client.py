"""http.client, and so urllib and urllib3. Nothing is sent before `endheaders`."""

from __future__ import annotations

from http.client import HTTPConnection
from typing import Any

from racekit.probes.outside.sending import requesting
from racekit.probes.patches import Function, Patches


def attach(patches: Patches) -> None:
    patches.wrap(HTTPConnection, "endheaders", _observe)


def _observe(original: Function) -> Function:
    def observed(connection: Any, *args: Any, **kwargs: Any) -> Any:
        host = connection._tunnel_host or connection.host
        with requesting("http.client", connection._method, host):
            return original(connection, *args, **kwargs)

    return observed
