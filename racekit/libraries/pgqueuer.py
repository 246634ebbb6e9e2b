"""PgQueuer. A job is a row, and its one argument is the payload."""

from __future__ import annotations

from typing import Any

from racekit.libraries.base import (
    AT_ONCE,
    WITH_THE_COMMIT,
    InSource,
    QueueLibrary,
    SourceEnqueue,
    Timing,
)
from racekit.probes.enqueues import call_registry, tables
from racekit.probes.enqueues.call_registry import Unbuilt
from racekit.probes.enqueues.wrapping import describe_run, observe, running
from racekit.probes.patches import Function, Patches
from racekit.probes.publications import JobBatch, Publication

NAME = "PgQueuer"


def attach(patches: Patches) -> None:
    import pgqueuer
    from pgqueuer import executors, queries

    in_memory = getattr(pgqueuer, "InMemoryQueries", None)
    for kind in filter(None, (queries.Queries, queries.SyncQueries, in_memory)):
        observe(patches, kind, "enqueue", _enqueue, lambda i: i[0] if type(i) is list else i)
        call_registry.declare_class(patches, kind, _unbuilt)
    patches.wrap(executors.EntrypointExecutor, "execute", _executing)


def _unbuilt(kind: type, /, driver: Any = None, *_: Any, **__: Any) -> Unbuilt:
    return Unbuilt(kind, driver=driver)


def _enqueue(
    sender: Any,
    /,
    entrypoint: Any,
    payload: Any,
    priority: Any = 0,
    execute_after: Any = None,
    *_: Any,
    **__: Any,
) -> Publication | None:
    if entrypoint == []:
        return None
    if isinstance(entrypoint, list):
        pairs = zip(entrypoint, payload, strict=True)
        publication: Publication = JobBatch(NAME, (Publication(NAME, n, (p,)) for n, p in pairs))
    else:
        publication = Publication(NAME, str(entrypoint), (payload,))
    publication.delayed = any(execute_after if type(execute_after) is list else [execute_after])
    for each in (publication, *publication.parts):
        each.stored_by = "statement"
    publication.stand_in = call_registry.kind_of(sender).__name__ == "InMemoryQueries"
    driver = getattr(sender, "driver", None)
    if hasattr(type(driver), "fetch") and "_pool" in vars(driver):
        publication.would_use = tables.on_own_pool
    elif not publication.stand_in:
        publication.would_use = tables.on_connection(
            getattr(driver, "__dict__", {}).get("_connection")
        )
    return publication


def _received(executor: Any, job: Any) -> Publication:
    function = executor.parameters.func
    return Publication(NAME, job.entrypoint, (job.payload,), {}, function, job_id=str(job.id))


def _executing(original: Function) -> Function:
    async def execute(executor: Any, /, job: Any, *args: Any, **kwargs: Any) -> Any:
        attempts = getattr(job, "attempts", 0)
        with running(describe_run(_received, executor, job), attempts + 1):
            return await original(executor, job, *args, **kwargs)

    return execute


def _timing(enqueue: SourceEnqueue) -> Timing:
    """Only a pool gives the job a connection other than the caller's."""
    return AT_ONCE if "pool" in enqueue.route else WITH_THE_COMMIT


LIBRARY = QueueLibrary(
    NAME,
    probes={"pgqueuer": attach},
    source=InSource(
        "pgqueuer",
        enqueues=[r"pgqueuer\..*(Queries(\.from_\w+)?\(\)|\.queries)\.enqueue"],
        timing=_timing,
    ),
    fix="Queries(AsyncpgDriver(connection)).enqueue(...)",
    outcomes={"RetryRequested": "retry"},
)
