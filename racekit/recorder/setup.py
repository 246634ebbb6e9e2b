"""The libraries in this process, and the settings that decide whether they defer an enqueue."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from racekit.probes.registry import Probe


def describe_setup(mode: str, probes: list[Probe]) -> dict[str, object]:
    setup: dict[str, object] = {"mode": mode}
    with suppress(Exception):
        setup["versions"] = dict(_versions(probes))
    with suppress(Exception):
        setup["deferral"] = dict(_deferral())
    if problems := sorted({probe.problem for probe in probes if probe.problem}):
        setup["problems"] = problems
    return setup


def _versions(probes: Iterable[Probe]) -> Iterator[tuple[str, str]]:
    yield "python", sys.version.split()[0]
    for package in sorted({p.trigger.partition(".")[0] for p in probes if p.attached}):
        if package not in sys.stdlib_module_names and (version := _version(package)):
            yield package, version


def _version(package: str) -> str | None:
    # The module's own word is far quicker, and RQ starts a process for every job.
    names = vars(sys.modules[package])
    for version in (names.get("__version__"), names.get("VERSION")):
        if isinstance(version, str):
            return version.partition(" ")[0]
    from importlib import metadata

    with suppress(metadata.PackageNotFoundError):
        return metadata.version(package)
    return None


def _deferral() -> Iterator[tuple[str, object]]:
    conf = sys.modules.get("django.conf")
    if conf and conf.settings.configured:
        for alias, options in conf.settings.DATABASES.items():
            yield f"DATABASES.{alias}.ATOMIC_REQUESTS", options.get("ATOMIC_REQUESTS", False)
            yield f"DATABASES.{alias}.AUTOCOMMIT", options.get("AUTOCOMMIT", True)
        for alias, options in getattr(conf.settings, "TASKS", {}).items():
            if "ENQUEUE_ON_COMMIT" in options:
                yield f"TASKS.{alias}.ENQUEUE_ON_COMMIT", options["ENQUEUE_ON_COMMIT"]
        if queues := sys.modules.get("django_rq.queues"):
            yield "RQ.COMMIT_MODE", queues.get_commit_mode()
    celery = sys.modules.get("celery._state")
    if celery and (app := celery._tls.current_app or celery.default_app):
        yield "celery.task_always_eager", app.conf.task_always_eager
