"""Transactions that Django opens in production, and that a test can step around."""

from __future__ import annotations

import inspect
import itertools
import sys
from types import FrameType
from typing import Any

from racekit.probes import stacks
from racekit.probes.stacks import Stack
from racekit.probes.units import Unit
from racekit.rule.journal import Skipped
from racekit.rule.settings import Settings

ADMIN, ATOMIC_REQUESTS = "the Django admin", "ATOMIC_REQUESTS"

# The hooks that the admin's change and delete views call inside their transaction.
ADMIN_HOOKS = {
    "save_form",
    "save_model",
    "save_related",
    "save_formset",
    "delete_model",
    "response_add",
    "response_change",
    "response_delete",
}


def skipped_transaction(unit: Unit, stack: Stack, settings: Settings) -> Skipped | None:
    """Look at the live stack for an admin hook or a view that the test called by itself."""
    http, conf = sys.modules.get("django.http"), sys.modules.get("django.conf")
    if http is None or conf is None or not conf.settings.configured or unit.kind == "job":
        return None
    databases = conf.settings.DATABASES
    atomic = {alias for alias, options in databases.items() if options.get("ATOMIC_REQUESTS")}
    if unit.kind == "request":
        # The handler applies the test's setting itself. Only production's can be missing.
        atomic = {"default"} - atomic if settings.atomic_requests else set()
    elif settings.atomic_requests is not None:
        atomic = (atomic or {"default"}) if settings.atomic_requests else set()
    if not atomic and ADMIN_HOOKS.isdisjoint([code.co_name for code, _ in stack]):
        return None

    frames = []
    for frame in stacks.frames():
        # An eager job's frames end here, and so do a view's.
        if frame.f_code.co_name in ("_get_response", "_get_response_async"):
            break
        frames.append(frame)
    else:
        if unit.kind == "request":
            return None
    for frame in frames:
        if unit.kind != "request" and _is_admin_hook(frame):
            return Skipped(ADMIN, frozenset(databases), (frame.f_code, frame.f_lasti))
    takers = [frame for frame in frames if atomic and _takes_request(frame, http.HttpRequest)]
    if not takers or any(map(_is_outside_the_transaction, takers)):
        return None
    return Skipped(ATOMIC_REQUESTS, frozenset(atomic), (takers[0].f_code, takers[0].f_lasti))


def alias_of_running_callback() -> str | None:
    """If Django is calling a commit callback: the alias that it was registered on."""
    for frame in stacks.frames():
        if frame.f_code.co_name in ("on_commit", "run_and_clear_commit_hooks"):
            alias = getattr(frame.f_locals.get("self"), "alias", None)
            return alias if isinstance(alias, str) else None
    return None


def is_model_signal(stack: Stack) -> bool:
    """Django's own, or a project's signal that a model's `save` or `delete` sends."""
    for (code, _), (sender, _) in itertools.pairwise(stack):
        if code.co_filename.endswith("dispatcher.py") and code.co_name.startswith("send"):
            in_django = "django/db/models/" in sender.co_filename.replace("\\", "/")
            if in_django or sender.co_name in ("save", "delete"):
                return True
    return False


def replica_aliases() -> set[str]:
    """A test database that mirrors another stands for a replica of it."""
    conf = sys.modules.get("django.conf")
    databases = conf.settings.DATABASES if conf and conf.settings.configured else {}
    return {alias for alias, options in databases.items() if options.get("TEST", {}).get("MIRROR")}


def _is_admin_hook(frame: FrameType) -> bool:
    admin = sys.modules.get("django.contrib.admin.options")
    if admin is None or frame.f_code.co_name not in ADMIN_HOOKS:
        return False
    return isinstance(frame.f_locals.get("self"), admin.ModelAdmin)


def _takes_request(frame: FrameType, request_class: type) -> bool:
    code = frame.f_code
    if code.co_name.startswith("test") or "request" not in code.co_varnames[: code.co_argcount][:2]:
        return False
    request = frame.f_locals.get("request")
    # Django REST framework wraps the request.
    return isinstance(getattr(request, "_request", request), request_class)


def _is_outside_the_transaction(frame: FrameType) -> bool:
    """Middleware, an async view, or a view marked non_atomic_requests."""
    owner: Any = frame.f_locals.get("self")
    name = frame.f_code.co_name
    function = getattr(owner, name, None) or frame.f_globals.get(name)
    return bool(
        (
            hasattr(owner, "get_response")
            and name in ("__call__", "process_request", "process_view", "process_response")
        )
        or "get_response" in frame.f_code.co_freevars
        or frame.f_code.co_flags & inspect.CO_COROUTINE
        or getattr(function, "_non_atomic_requests", None)
    )
