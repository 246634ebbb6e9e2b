"""Probes for the plainest ways out of a process, sockets and subprocesses, which they mention.

These are patches and no audit hook: one of those is called for every frame that racekit looks at,
and can never be removed.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from racekit.probes import stream
from racekit.probes.patches import Function, Patches
from racekit.probes.registry import Probe

_SOCKET, _PROCESS = "uses a socket", "starts a process"


def _mentioning(what: str) -> Callable[[Function], Function]:
    def decorate(original: Function) -> Function:
        def call(*args: Any, **kwargs: Any) -> Any:
            # PyMySQL comes here with every statement.
            if sys._getframe(1).f_globals.get("__package__") != "pymysql":
                stream.leaving(what)
            return original(*args, **kwargs)

        return call

    return decorate


def _attach(module: str, cls: str, names: tuple[str, ...], what: str, patches: Patches) -> None:
    owner = getattr(sys.modules[module], cls) if cls else sys.modules[module]
    for name in names:
        # A plugin that blocks the network may have put something else in the class's place.
        if hasattr(owner, name):
            patches.wrap(owner, name, _mentioning(what))


EXITS = tuple(
    Probe(module, module, partial(_attach, module, cls, names, what))
    for module, cls, names, what in (
        # Not `send`, by which an event loop wakes itself and serves all its connections.
        ("socket", "socket", ("connect", "connect_ex", "sendall", "sendto"), _SOCKET),
        ("ssl", "SSLSocket", ("sendall",), _SOCKET),
        ("subprocess", "Popen", ("_execute_child",), _PROCESS),
        ("os", "", ("system",), _PROCESS),
        ("multiprocessing.process", "BaseProcess", ("start",), _PROCESS),
        ("concurrent.futures.process", "ProcessPoolExecutor", ("submit",), _PROCESS),
    )
)
