"""Gives a rerun Django caches of its own, and each run of its job a copy of those.

They start empty, as any cache may be. So neither the test's first run nor the job's leaves anything
for a later one to find, and the user's cache is not changed.
"""

from __future__ import annotations

import pickle
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from fnmatch import fnmatchcase
from functools import partial
from importlib import import_module
from typing import Any

from racekit.probes.patches import Patches
from racekit.probes.publications import setting

# A backend may have a quicker way to do these. Django's base class builds them on the others.
_DERIVED = ("get_many", "set_many", "delete_many", "get_or_set", "has_key", "incr", "decr")
_PLACES = ("_servers", "_server", "_dir", "_table")
_DEFAULT_TIMEOUT = object()

Entries = dict[tuple[object, str], bytes]


class PrivateCaches:
    def __init__(self) -> None:
        self._shared: Entries = {}
        self._of_job: ContextVar[tuple[Entries, list[str]] | None] = ContextVar(
            "racekit_job_cache", default=None
        )

    @contextmanager
    def in_place(self) -> Iterator[None]:
        patches = Patches()
        try:
            if base := sys.modules.get("django.core.cache.backends.base"):
                self._attach(patches, base.BaseCache)
            yield
        finally:
            patches.undo()

    @contextmanager
    def for_a_job(self, changes: list[tuple[str, list[object]]]) -> Iterator[None]:
        """Afterwards `changes` has what it left behind, so a lock that it gave back is none."""
        before, entries = dict(self._shared), dict(self._shared)
        cleared: list[str] = []
        try:
            with setting(self._of_job, (entries, cleared)):
                yield
        finally:
            changes += [("cleared the cache", [key]) for key in dict.fromkeys(cleared)]
            changes += [
                ("wrote to the cache", [key[1], pickle.loads(value)])
                for key, value in entries.items()
                if before.get(key) is not value
            ]

    def _attach(self, patches: Patches, base: Any) -> None:
        # A job may be the first to use a backend.
        with suppress(Exception):
            for options in sys.modules["django.conf"].settings.CACHES.values():
                import_module(options["BACKEND"].rpartition(".")[0])
        classes = base.__subclasses__()
        for cls in classes:
            classes += cls.__subclasses__()
        own = (self._get, self._set, self._add, self._touch, self._delete, self._clear)
        methods: dict[str, Any] = {each.__name__[1:]: each for each in (*own, self._delete_pattern)}
        methods |= {name: getattr(base, name) for name in _DERIVED}
        for cls in dict.fromkeys(classes):
            for name, method in methods.items():
                if hasattr(cls, name):
                    patches.wrap(cls, name, partial(_instead, method))

    @property
    def _entries(self) -> Entries:
        job = self._of_job.get()
        return job[0] if job else self._shared

    def _get(self, cache: Any, key: Any, default: Any = None, version: Any = None, **_: Any) -> Any:
        found = self._entries.get(_key(cache, key, version))
        return default if found is None else pickle.loads(found)

    def _set(
        self,
        cache: Any,
        key: Any,
        value: Any,
        timeout: Any = _DEFAULT_TIMEOUT,
        version: Any = None,
        nx: bool = False,
        **_: Any,
    ) -> bool:
        if nx and _key(cache, key, version) in self._entries:
            return False
        if isinstance(timeout, int | float) and timeout <= 0:
            self._delete(cache, key, version)
        else:
            self._entries[_key(cache, key, version)] = pickle.dumps(value)
        return True

    def _add(self, cache: Any, *args: Any, **kwargs: Any) -> bool:
        return self._set(cache, *args, **kwargs | {"nx": True})

    def _touch(self, cache: Any, key: Any, timeout: Any = None, version: Any = None) -> bool:
        return _key(cache, key, version) in self._entries

    def _delete(self, cache: Any, key: Any, version: Any = None, **_: Any) -> bool:
        whole = _key(cache, key, version)
        found = self._entries.pop(whole, None) is not None
        # In production the key may be there, though it is not here.
        if (job := self._of_job.get()) and (whole in self._shared or not found):
            job[1].append(whole[1])
        return found

    def _delete_pattern(self, cache: Any, pattern: str, version: Any = None, **_: Any) -> int:
        return self._delete_matching(*_key(cache, pattern, version))

    def _clear(self, cache: Any) -> None:
        self._delete_matching(_place(cache), "*")

    def _delete_matching(self, place: object, pattern: str) -> int:
        keys = [key for key in self._entries if key[0] == place and fnmatchcase(key[1], pattern)]
        for key in keys:
            del self._entries[key]
        if job := self._of_job.get():
            job[1].append(pattern)
        return len(keys)


def _instead(method: Any, original: Any) -> Any:
    return lambda *args, **kwargs: method(*args, **kwargs)


def _place(cache: Any) -> object:
    """The same for the objects that each thread has for one cache."""
    own = vars(cache)
    return next((repr(own[name]) for name in _PLACES if name in own), id(own.get("_cache")))


def _key(cache: Any, key: Any, version: Any) -> tuple[object, str]:
    return _place(cache), str(cache.make_key(key, version=version))
