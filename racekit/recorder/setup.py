"""The libraries in this process, and the settings that decide whether they defer an enqueue."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Iterator
from contextlib import suppress

from racekit.libraries import LIBRARIES
from racekit.probes.registry import Probe


def describe_setup(mode: str, probes: list[Probe]) -> dict[str, object]:
    setup: dict[str, object] = {"mode": mode}
    problems = {probe.problem for probe in probes if probe.problem}
    for field, values in (("versions", _versions(probes)), ("deferral", _deferral())):
        try:
            setup[field] = dict(values)
        except Exception as error:
            problems.add(f"the {field} could not be read: {type(error).__name__}")
    if problems:
        setup["problems"] = sorted(problems)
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
    for library in LIBRARIES:
        yield from library.settings()
