"""Django's mail, with any backend."""

from __future__ import annotations

from typing import Any

from django.core.mail.backends import locmem
from django.core.mail.message import EmailMessage

from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication, publishing


def attach(patches: Patches) -> None:
    patches.wrap(EmailMessage, "send", _observe_message)
    # send_mass_mail goes straight to the backend, which under test is this one.
    patches.wrap(locmem.EmailBackend, "send_messages", _observe_batch)


def _mail(*messages: object) -> Publication:
    # A backend may only store the message in a table, for a worker to send.
    return Publication("Django mail", "mail", messages, category="mail", stored_by="write")


def _observe_message(original: Function) -> Function:
    def observed(message: Any, *args: Any, **kwargs: Any) -> Any:
        if not message.recipients():
            return original(message, *args, **kwargs)
        with publishing(_mail(message)):
            return original(message, *args, **kwargs)

    return observed


def _observe_batch(original: Function) -> Function:
    def observed(backend: Any, *args: Any, **kwargs: Any) -> Any:
        if not any((*args, *kwargs.values())):
            return original(backend, *args, **kwargs)
        with publishing(_mail()):
            return original(backend, *args, **kwargs)

    return observed
