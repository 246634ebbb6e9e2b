"""PgQueuer. A job is a row, and its one argument is the payload."""

from __future__ import annotations

from typing import Any

import pgqueuer
from pgqueuer import executors, queries

from racekit.probes.patches import Function, Patches
from racekit.probes.publications import Publication
from racekit.probes.queues import meanings, tables
from racekit.probes.queues.announcing import attempted, observe, running
from racekit.probes.queues.batches import Batch
from racekit.probes.queues.meanings import Unbuilt

LIBRARY = "PgQueuer"


def attach(patches: Patches) -> None:
    in_memory = getattr(pgqueuer, "InMemoryQueries", None)
    for kind in filter(None, (queries.Queries, queries.SyncQueries, in_memory)):
        observe(patches, kind, "enqueue", _enqueue, lambda i: i[0] if type(i) is list else i)
        meanings.declare_class(patches, kind, _unbuilt)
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
        publication: Publication = Batch(LIBRARY, (Publication(LIBRARY, n, (p,)) for n, p in pairs))
    else:
        publication = Publication(LIBRARY, str(entrypoint), (payload,))
    publication.delayed = any(execute_after if type(execute_after) is list else [execute_after])
    for each in (publication, *publication.parts):
        each.stored_by = "statement"
    publication.stand_in = meanings.kind_of(sender).__name__ == "InMemoryQueries"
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
    return Publication(LIBRARY, job.entrypoint, (job.payload,), {}, function, job_id=str(job.id))


def _executing(original: Function) -> Function:
    async def execute(executor: Any, /, job: Any, *args: Any, **kwargs: Any) -> Any:
        attempts = getattr(job, "attempts", 0)
        with running(attempted(_received, executor, job), attempts + 1):
            return await original(executor, job, *args, **kwargs)

    return execute
