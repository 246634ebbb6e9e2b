"""`racekit.record()` and `racekit.observe()`: the guard's probes, as a causal log."""

from __future__ import annotations

import atexit
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal

from racekit.errors import RacekitError
from racekit.libraries import QUEUES
from racekit.probes import registry, stream
from racekit.recorder.limit import Limit
from racekit.recorder.listener import Recorder
from racekit.recorder.log import Log, warn
from racekit.recorder.setup import describe_setup
from racekit.rule import settings as settings_module
from racekit.rule.project import Project
from racekit.rule.settings import Settings

_running: dict[str, Recorder] = {}
_attachments = ExitStack()


def record(
    *,
    entities: Mapping[str, str] | None = None,
    mode: Literal["all", "unsafe"] = "all",
    per_minute: int = 10,
) -> None:
    """Log this process's jobs, and the transactions around their enqueues. It never raises.

    `entities` names each job's entity argument, as in `{"send_receipt": "order_id"}`. In the mode
    "unsafe" only what breaks the guard's rule is logged, at most `per_minute` times for each line
    that enqueues. Calls after the first change nothing.
    """
    try:
        if not _running:
            _start(entities or {}, mode, per_minute)
    except Exception as error:
        warn(f"racekit is not recording: {error}")


def observe(
    entity: str | None = None,
    state: str | None = None,
    *,
    written: bool = False,
    skipped: str | None = None,
) -> None:
    """Log the state that the running code saw or has `written`, or why a job `skipped` its work.

    `entity` is like "order=4821", and defaults to the running job's. `state` is like
    "status=paid", "present" or "missing". It never raises, and does nothing without `record()`.
    """
    with suppress(Exception):
        if recorder := _running.get("recorder"):
            entity, state, skipped = (v if v is None else str(v) for v in (entity, state, skipped))
            recorder.observe(entity, state, bool(written), skipped)


def stop() -> None:
    """Report what was dropped, and detach, so that `record()` can be called afresh."""
    if recorder := _running.pop("recorder", None):
        recorder.close()
        _attachments.close()


def _start(entities: Mapping[str, str], mode: str, per_minute: int) -> None:
    if mode not in ("all", "unsafe"):
        raise RacekitError(f'mode is "all" or "unsafe", not {mode!r}')
    if not isinstance(per_minute, int) or per_minute < 1:
        raise RacekitError(f"per_minute is a whole number from 1 up, not {per_minute!r}")
    if not isinstance(entities, Mapping) or not all(
        isinstance(name, str) for pair in entities.items() for name in pair
    ):
        raise RacekitError('write entities as in {"send_receipt": "order_id"}')
    project = Project(Path.cwd())
    settings = _settings(project)
    inherited = {job: name for job, name in settings.entities.items() if job not in entities}
    settings = replace(settings, entities={**entities, **inherited})
    probes = [*registry.DATABASES, *registry.THREAD_HOPS, *registry.REQUESTS, *QUEUES]
    if settings.enqueue:
        from racekit.probes.named import named_function

        probes += map(named_function, settings.enqueue)
    log = Log(lambda: describe_setup(mode, probes))
    recorder = Recorder(
        log, project, settings, Limit(log, per_minute) if mode == "unsafe" else None
    )
    # Of two threads that got this far, one wins. A lock could be inherited, held, by a fork.
    if _running.setdefault("recorder", recorder) is recorder:
        _attachments.callback(atexit.unregister, atexit.register(recorder.close))
        _attachments.enter_context(stream.listening(recorder))
        _attachments.enter_context(registry.probing(probes))


def _settings(project: Project) -> Settings:
    try:
        return settings_module.load(project.root)
    except (OSError, RacekitError) as error:
        warn(f"racekit is recording with default settings: {error}")
        return Settings()
