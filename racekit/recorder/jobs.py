"""A job as log fields: its name, id, entity and outcome, and nothing else of its payload."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from racekit.libraries import library_named
from racekit.probes.publications import Publication, names_job
from racekit.recorder.log import warn_once_that
from racekit.rule import rows

_NOT_FOUND = {"ObjectDoesNotExist", "DoesNotExist", "NoResultFound", "ObjectDeletedError"}
_LONGEST_KEY = 100


def single_jobs(publication: Publication) -> list[Publication]:
    """The jobs that this very call showed to a worker."""
    if not publication.parts:
        return [] if publication.withheld else [publication]
    jobs = [job for part in publication.parts for job in single_jobs(part)]
    # The later jobs of a chain have no id yet, as a worker will publish them.
    return [job for job in jobs if job.job_id] or jobs


def entity_of(job: Publication, entities: Mapping[str, str]) -> str | None:
    """An entry is an argument, as in "order_id", or a type and one: "order=pk", "order=#0"."""
    entry = next((entry for name, entry in entities.items() if names_job(name, job.job)), None)
    if entry is None:
        return None
    noun, _, argument = entry.rpartition("=")
    source = replace(job, function=None) if argument.startswith("#") else job
    with suppress(Exception):
        if job.function and not argument.startswith("#"):
            _warn_if_missing(job, argument)
        [key] = (value for name, value in rows.arguments(source) if name == argument)
        return f"{noun or rows.stem_of(argument)}={str(key)[:_LONGEST_KEY]}"
    return None


def _warn_if_missing(job: Publication, argument: str) -> None:
    assert job.function is not None
    parameters = inspect.signature(job.function).parameters
    if argument not in {*parameters, *job.kwargs}:
        warn_once_that(
            f'racekit\'s entities name the argument "{argument}", which {job.job} does not have. '
            f"Its arguments are: {', '.join(parameters) or 'none'}."
        )


def ending_of(job: Publication, error: BaseException | None) -> dict[str, Any]:
    """A job's outcome. It has only the error's type, since the message often quotes a row."""
    names = _names(error)
    outcomes = {"Retry": "retry", **library_named(job.library).outcomes}
    # Most libraries decide whether to retry only after the job has ended, so "failed" is not final.
    outcome = next((outcomes[name] for name in outcomes if name in names), "failed")
    if error is None or outcome == "done":
        return {"outcome": "retry" if job.wants_retry else "done"}
    if outcome == "retry":
        cause = getattr(error, "exc", None) or error.__context__
        error = cause if isinstance(cause, BaseException) else error
    state = "missing" if _names(error) & _NOT_FOUND else None
    return {"outcome": outcome, "state": state, "detail": type(error).__qualname__}


def _names(error: BaseException | None) -> set[str]:
    return {base.__name__ for base in type(error).__mro__}
