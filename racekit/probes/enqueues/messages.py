"""Messages: what a broker's own client publishes, for a consumer that this process need not have.

Queue libraries send their jobs and their housekeeping through the same clients, so a message
counts only if it is the application's own.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from types import FrameType
from typing import Any

from racekit.probes import context, stream
from racekit.probes.publications import JobBatch, Publication, Route

known_modules: set[str] = set()
"""Modules of the libraries that have probes. What those send by themselves is no further job."""

# They stand between a caller and the client, and send nothing of their own.
_GO_BETWEENS = frozenset(
    {
        *("racekit", "mock", "wrapt", "asgiref", "anyio", "gevent", "eventlet", "tenacity"),
        *("backoff", "sentry_sdk", "ddtrace", "newrelic", "opentelemetry", "elasticapm"),
        *("scout_apm", "instana", "aws_xray_sdk", "debug_toolbar"),
    }
)
# They call only what the application gave them, such as `partial(client.publish, ...)`.
_CALLBACK_RUNNERS = ("django.", "sqlalchemy.", "starlette.", "racekit.deferral.")
# Caches, locks, limiters and monitors, by a word in the name of an installed package.
_HOUSEKEEPERS = (
    r"cach|cashews|dogpile|(^|_|red|sher)lock|limit|pottery|redbeat|flower|constance|health_?check"
    r"|^django_redis$|^silk$"
)
# A log record describes the attempt, whatever becomes of it. The relay's jobs have committed.
_SHIPPERS = {"logging": ("handle",), "racekit.queue.outbox": ("__call__", "_finish")}
# These are compiled when the first message needs them, which keeps start-up short.
_UUID = r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_MADE_UP = rf"(?i){_UUID}|[\w.+-]+@[\w.-]+|(?<=^amq\.gen-).+|(?<=^specific\.).+"
_WORD = r"[^\W_]+"
_FIXED_WORD = r"(?:[A-Z]?[a-z]{2,}+)*+[vV]\d{1,2}|s3|ec2|k8s|i18n|2fa|b2b|oauth2"
_PLAIN_WORD = r"[A-Z]+|(?:[A-Z]?[a-z]{2,}+)++"
_NUMBERED_WORD = r"(\D*[^\da-fA-F]\D*)\d+"
_SHORTEST_TOKEN, _LONGEST_NAME = 12, 100
_UNNAMED = "a message"


def message(
    route: Route, destination: object, *body: object, client: object = None, delayed: bool = False
) -> Publication:
    """`destination` is the topic, queue or channel. The body never becomes part of the name."""
    name = _stable(text_of(destination))
    return Publication(route.library, name, body, client=client, delayed=delayed, route=route)


def together(messages: Sequence[Publication]) -> Publication | None:
    """The messages that one call releases."""
    if len(messages) < 2:
        return next(iter(messages), None)
    batch = JobBatch(messages[0].library, messages)
    batch.route = min((each.route for each in messages if each.route), key=lambda r: r.also_data)
    return batch


def text_of(name: object) -> str:
    """Empty for what is no name, such as a mock."""
    if type(name) is bytes:
        return name.decode(errors="replace")
    # For a member of an enumeration of strings, this gives its value.
    return str.__str__(name) if issubclass(type(name), str) else ""


@lru_cache(maxsize=1024)
def _stable(name: str) -> str:
    """With `*` for each id, so that a baseline holds from run to run and shows no token."""
    name = re.sub(
        _WORD, lambda word: _stable_word(word[0]), re.sub(_MADE_UP, "*", name[:_LONGEST_NAME])
    )
    return re.sub(r"\*(?:[-_.]?\*)+", "*", name) or _UNNAMED


def _stable_word(word: str) -> str:
    if word.isalpha():
        is_token = len(word) >= _SHORTEST_TOKEN and word.isascii()
        return "*" if is_token and not re.fullmatch(_PLAIN_WORD, word) else word
    if re.fullmatch(_FIXED_WORD, word):
        return word
    numbered = re.fullmatch(_NUMBERED_WORD, word)
    return f"{numbered[1]}*" if numbered and re.fullmatch(_PLAIN_WORD, numbered[1]) else "*"


def goes_out_by_itself(sent: Publication, route: Route, outer: Publication | None) -> bool:
    """Whether this call is a publication of its own. `outer` is the enqueue call around it."""
    in_job = outer is not None and outer.category == "job"
    if (in_job and outer and not outer.stored_by) or not is_applications(route, in_job=in_job):
        return False
    if (waiting := _held_by(sent.client)) is not None:
        sent.client = None
        waiting.append(sent)
        return False
    if in_job and outer:
        # This is how that job leaves, so a row that the same call wrote does not make it safe.
        outer.stored_by, outer.carriers, outer.would_use = None, (), None
    return not in_job


def is_applications(route: Route, *, in_job: bool = False) -> bool:
    """Whether the running code sends for the application, and not for a library's own ends."""
    frame: FrameType | None = sys._getframe(1)
    sender = None
    while frame:
        module = frame.f_globals.get("__name__") or ""
        if frame.f_code.co_name in _SHIPPERS.get(module, ()):
            return False
        if sender is None:
            package = module.partition(".")[0]
            installed = is_installed(frame.f_code.co_filename)
            if module.startswith(_CALLBACK_RUNNERS):
                sender = ""
            elif not _passes_on(package, route):
                if _keeps_house(package, installed):
                    return False
                sender = package if installed else ""
        frame = frame.f_back
    if sender and route.also_data and not in_job:
        if context.open_transactions():
            stream.blind_spot(
                f"whether the {route.library} list that {sender} fills is a queue. "
                "If so, name its function under `enqueue` in [tool.racekit]"
            )
        return False
    return True


def _passes_on(package: str, route: Route) -> bool:
    return any(package in each for each in (route.packages, _GO_BETWEENS, sys.stdlib_module_names))


def _keeps_house(package: str, installed: bool) -> bool:
    known = _known_modules_of(package, installed)
    return any(module in sys.modules for module in known) or (
        installed and bool(re.search(_HOUSEKEEPERS, package))
    )


@lru_cache(maxsize=1024)
def _known_modules_of(package: str, installed: bool) -> tuple[str, ...]:
    """Those of this package or, for an add-on such as `taskiq_redis`, of its library."""
    names = {package}
    if installed:
        names.add(package.removeprefix("django_").removeprefix("flask_").partition("_")[0])
        # What is named after a client is rather a way for the application to use it.
        names -= {"redis", "kafka", "pika", "kombu", "channels"} - {package}
    return tuple(module for module in known_modules if module.partition(".")[0] in names)


@lru_cache(maxsize=4096)
def is_installed(filename: str) -> bool:
    """Whether the file is a third party's."""
    _, found, inner = filename.rpartition("-packages")
    # Under tox, the project's own package runs from site-packages.
    return bool(found) and not any(Path(root, inner[1:]).is_file() for root in (".", "src"))


_WAITING = "_racekit_waiting"
# For a C class, whose instances take no attribute. The entry keeps its id from being used again.
_sealed: dict[int, tuple[object, dict[str, Any]]] = {}


def _notes_of(client: object) -> dict[str, Any]:
    notes: dict[str, Any] | None = getattr(client, "__dict__", None)
    return _sealed.get(id(client), (None, {}))[1] if notes is None else notes


def _held_by(client: object) -> list[Publication] | None:
    return _notes_of(client).get(_WAITING)


class BrokerTransaction:
    """A transaction on the broker, whose messages are published by its commit.

    The blocks go around the calls that begin and end it. `client_of` takes their receiver.
    """

    def __init__(self, *, lasts: bool, client_of: Callable[[Any], object] = lambda c: c) -> None:
        self._lasts, self._client_of = lasts, client_of

    @contextmanager
    def beginning(self, receiver: object, /, *_: Any, **__: Any) -> Iterator[None]:
        yield
        client = self._client_of(receiver)
        if not hasattr(client, "__dict__"):
            _sealed[id(client)] = client, {}
        _notes_of(client).setdefault(_WAITING, [])

    @contextmanager
    def ending(self, receiver: object, /, *_: Any, **__: Any) -> Iterator[None]:
        yield
        client = self._client_of(receiver)
        if waiting := _held_by(client):
            waiting.clear()
        if not self._lasts:
            _notes_of(client).pop(_WAITING, None)
            _sealed.pop(id(client), None)

    def released(self, receiver: object, /, *_: Any, **__: Any) -> Publication | None:
        return together(_held_by(self._client_of(receiver)) or ())
