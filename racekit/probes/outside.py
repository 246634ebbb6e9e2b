"""Probes for effects that no rollback takes back: mail and outgoing HTTP. Both are opt-in.

A request is described by its method and host alone, since the rest may hold secrets.
"""

from __future__ import annotations

import inspect
import sys
from contextlib import nullcontext
from functools import partial
from typing import Any
from urllib.parse import urlsplit

from racekit.probes.patches import Block, Patches
from racekit.probes.publications import Publication, in_progress, publishing
from racekit.probes.registry import Probe


def _sending(publication: Publication) -> Block:
    """For a call that leaves the process, even if a mail backend above it also writes a row."""
    if (outer := in_progress()) and outer.category == "mail":
        outer.stored_by = None
    return publishing(publication)


def _requesting(library: str, method: object, host: str) -> Block:
    host = host.rpartition("@")[2]
    return _sending(Publication(library, f"{method} {host}", category="http"))


def _is_in_process(transport: object) -> bool:
    """Test clients keep the ASGI or WSGI application that they call as `app`."""
    # A mock makes up any attribute that it is asked for.
    return inspect.getattr_static(transport, "app", None) is not None


def _attach_to_smtplib(patches: Patches) -> None:
    def sendmail(*_: Any, **__: Any) -> Block:
        return _sending(Publication("smtplib", "mail", category="mail"))

    # `send_message` ends in `sendmail`.
    patches.around(sys.modules["smtplib"].SMTP, "sendmail", sendmail)


def _attach_to_django_mail(patches: Patches) -> None:
    from django.core.mail.backends import locmem
    from django.core.mail.message import EmailMessage

    def mailing(*messages: object) -> Block:
        # A backend may only store the message in a table, for a worker to send.
        mail = Publication("Django mail", "mail", messages, category="mail", stored_by="write")
        return publishing(mail)

    def send(message: Any, *_: Any, **__: Any) -> Block:
        return mailing(message) if message.recipients() else nullcontext()

    def send_messages(backend: Any, *args: Any, **kwargs: Any) -> Block:
        return mailing() if any((*args, *kwargs.values())) else nullcontext()

    patches.around(EmailMessage, "send", send)
    # send_mass_mail goes straight to the backend, which under test is this one.
    patches.around(locmem.EmailBackend, "send_messages", send_messages)


def _attach_to_http_client(patches: Patches) -> None:
    """This covers urllib and urllib3. Nothing is sent before `endheaders`."""

    def endheaders(connection: Any, *_: Any, **__: Any) -> Block:
        host = connection._tunnel_host or connection.host
        return _requesting("http.client", connection._method, host)

    patches.around(sys.modules["http.client"].HTTPConnection, "endheaders", endheaders)


def _attach_to_requests(patches: Patches) -> None:
    """Above its adapters, which is where fakes such as `responses` step in."""

    def send(session: Any, request: Any, **_: Any) -> Block:
        try:
            adapter, host = session.get_adapter(request.url), urlsplit(request.url).hostname
        except (AttributeError, ValueError):
            # requests is about to raise its own error for this request.
            return nullcontext()
        if host is None or _is_in_process(adapter):
            return nullcontext()
        return _requesting("requests", request.method, host)

    patches.around(sys.modules["requests"].Session, "send", send)


def _attach_to_httpx(package: str, patches: Patches) -> None:
    """Above its transports, so that mocked ones are seen."""

    def send(client: Any, request: Any) -> Block:
        if _is_in_process(client._transport_for_url(request.url)):
            return nullcontext()
        return _requesting("httpx", request.method, request.url.host)

    for client in (sys.modules[package].Client, sys.modules[package].AsyncClient):
        patches.around(client, "_send_single_request", send)


MAIL = (
    Probe("smtplib", "smtplib", _attach_to_smtplib),
    Probe("Django mail", "django.core.mail", _attach_to_django_mail),
)
HTTP = (
    Probe("http.client", "http.client", _attach_to_http_client),
    Probe("requests", "requests", _attach_to_requests),
    *(Probe(name, name, partial(_attach_to_httpx, name)) for name in ("httpx", "httpx2")),
)


def watched(categories: list[str]) -> list[Probe]:
    """The probes that the `watch` setting asks for."""
    return [probe for category in categories for probe in {"mail": MAIL, "http": HTTP}[category]]
