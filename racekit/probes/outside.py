"""Probes for effects that no rollback takes back: mail, outgoing HTTP and changes to a cache.

Each is a publication if the project watches it, and otherwise only gets a mention.
A request is described by its method and host alone, since the rest may hold secrets.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from functools import partial
from types import CodeType
from typing import Any
from urllib.parse import urlsplit

from racekit.probes import stream
from racekit.probes.patches import Block, Patches
from racekit.probes.publications import Publication, in_progress, publishing, setting
from racekit.probes.registry import Probe

Tell = Callable[[Publication], Block]
Owns = Callable[[CodeType], bool]

# Not `add`, `incr` or `touch`, which are for locks and counters.
_CACHE_CHANGES = ("set", "set_many", "delete", "delete_many", "delete_pattern", "clear")
_in_cache: ContextVar[bool] = ContextVar("racekit_in_cache", default=False)
_IN_WORDS = {"mail": "sends mail", "http": "makes an HTTP request", "cache": "changes the cache"}


def _mentioning(publication: Publication) -> Block:
    stream.leaving(_IN_WORDS[publication.category], publication.category)
    return nullcontext()


def _sending(publication: Publication) -> Block:
    """For a call that leaves the process, even if a mail backend above it also writes a row."""
    if (outer := in_progress()) and outer.category == "mail" and not publication.stored_by:
        outer.stored_by = None
    return publishing(publication)


def _requesting(tell: Tell, library: str, method: object, host: str) -> Block:
    host = host.rpartition("@")[2]
    return tell(Publication(library, f"{method} {host}", category="http"))


def _is_in_process(transport: object) -> bool:
    """Test clients keep the ASGI or WSGI application that they call as `app`."""
    # A mock makes up any attribute that it is asked for.
    return inspect.getattr_static(transport, "app", None) is not None


def _attach_to_smtplib(tell: Tell, patches: Patches) -> None:
    def sendmail(*_: Any, **__: Any) -> Block:
        return tell(Publication("smtplib", "mail", category="mail"))

    # `send_message` ends in `sendmail`.
    patches.around(sys.modules["smtplib"].SMTP, "sendmail", sendmail)


def _attach_to_django_mail(tell: Tell, patches: Patches) -> None:
    from django.core.mail.backends import locmem
    from django.core.mail.message import EmailMessage

    def mailing(*messages: object) -> Block:
        # A backend may only store the message in a table, for a worker to send.
        mail = Publication("Django mail", "mail", messages, category="mail", stored_by="write")
        return tell(mail)

    def send(message: Any, *_: Any, **__: Any) -> Block:
        return mailing(message) if message.recipients() else nullcontext()

    def send_messages(backend: Any, *args: Any, **kwargs: Any) -> Block:
        return mailing() if any((*args, *kwargs.values())) else nullcontext()

    patches.around(EmailMessage, "send", send)
    # send_mass_mail goes straight to the backend, which under test is this one.
    patches.around(locmem.EmailBackend, "send_messages", send_messages)


def _attach_to_http_client(tell: Tell, patches: Patches) -> None:
    """This covers urllib and urllib3. Nothing is sent before `endheaders`."""

    def endheaders(connection: Any, *_: Any, **__: Any) -> Block:
        host = connection._tunnel_host or connection.host
        return _requesting(tell, "http.client", connection._method, host)

    patches.around(sys.modules["http.client"].HTTPConnection, "endheaders", endheaders)


def _attach_to_requests(tell: Tell, patches: Patches) -> None:
    """Above its adapters, which is where fakes such as `responses` step in."""

    def send(session: Any, request: Any, **_: Any) -> Block:
        try:
            adapter, host = session.get_adapter(request.url), urlsplit(request.url).hostname
        except (AttributeError, ValueError):
            # requests is about to raise its own error for this request.
            return nullcontext()
        if host is None or _is_in_process(adapter):
            return nullcontext()
        return _requesting(tell, "requests", request.method, host)

    patches.around(sys.modules["requests"].Session, "send", send)


def _attach_to_httpx(package: str, tell: Tell, patches: Patches) -> None:
    """Above its transports, so that mocked ones are seen."""

    def send(client: Any, request: Any) -> Block:
        if _is_in_process(client._transport_for_url(request.url)):
            return nullcontext()
        return _requesting(tell, "httpx", request.method, request.url.host)

    for client in (sys.modules[package].Client, sys.modules[package].AsyncClient):
        patches.around(client, "_send_single_request", send)


def _attach_to_aiohttp(tell: Tell, patches: Patches) -> None:
    def request(session: Any, method: object = "", str_or_url: object = "", **_: Any) -> Block:
        try:
            host = session._build_url(str_or_url).host
        except Exception:
            # aiohttp is about to raise its own error for this request.
            return nullcontext()
        return _requesting(tell, "aiohttp", method, host) if host else nullcontext()

    patches.around(sys.modules["aiohttp"].ClientSession, "_request", request)


def _attach_to_django_cache(owns: Owns, tell: Tell, patches: Patches) -> None:
    """Each backend has methods of its own, and may be imported at any time."""
    base = sys.modules["django.core.cache.backends.base"].BaseCache

    def changing(name: str) -> Callable[..., Block]:
        def block(*_: Any, **__: Any) -> Block:
            if _in_cache.get():
                return nullcontext()
            # Sessions and throttles keep their own state there, which is no copy of a row.
            return change(name, by_the_project=owns(sys._getframe(2).f_code))

        return block

    @contextmanager
    def change(name: str, *, by_the_project: bool) -> Iterator[None]:
        # The database backend's change commits with the transaction.
        call = Publication("Django cache", f"cache.{name}", category="cache", stored_by="write")
        with setting(_in_cache, True), tell(call) if by_the_project else nullcontext():
            yield

    def watch(kind: Any) -> None:
        mixed_in = [each for each in kind.__mro__ if each is kind or base not in each.__mro__]
        for name in _CACHE_CHANGES:
            for spelling in (name, f"a{name}"):
                if any(inspect.isfunction(vars(each).get(spelling)) for each in mixed_in):
                    patches.around(kind, spelling, changing(name))
        for subclass in kind.__subclasses__():
            watch(subclass)

    def subclassed(kind: Any, /, **options: Any) -> None:
        super(base, kind).__init_subclass__(**options)
        watch(kind)

    watch(base)
    patches.set(base, "__init_subclass__", classmethod(subclassed))


def _mail(tell: Tell) -> tuple[Probe, ...]:
    return (
        Probe("smtplib", "smtplib", partial(_attach_to_smtplib, tell)),
        Probe("Django mail", "django.core.mail", partial(_attach_to_django_mail, tell)),
    )


def _http(tell: Tell) -> tuple[Probe, ...]:
    return (
        Probe("http.client", "http.client", partial(_attach_to_http_client, tell)),
        Probe("requests", "requests", partial(_attach_to_requests, tell)),
        Probe("aiohttp", "aiohttp", partial(_attach_to_aiohttp, tell)),
        *(Probe(name, name, partial(_attach_to_httpx, name, tell)) for name in ("httpx", "httpx2")),
    )


MAIL, HTTP = _mail(_sending), _http(_sending)


def mentions_of_mail_and_http() -> list[Probe]:
    """These only say that something was sent, so no rule is applied to it."""
    return [*_mail(_mentioning), *_http(_mentioning)]


def probes(watch: list[str], owns: Owns) -> list[Probe]:
    """For all three categories. `owns` says whether code is the project's."""
    cache = partial(_attach_to_django_cache, owns, publishing if "cache" in watch else _mentioning)
    return [
        *(MAIL if "mail" in watch else _mail(_mentioning)),
        *(HTTP if "http" in watch else _http(_mentioning)),
        Probe("Django cache", "django.core.cache.backends.base", cache),
    ]
