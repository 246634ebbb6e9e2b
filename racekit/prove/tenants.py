"""Runs a job in the schema that its message would name, as tenant-schemas-celery's worker does.

Any other job starts in the public schema, as it does on a worker.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from functools import partial
from importlib import import_module
from typing import Any

from racekit.probes import stacks
from racekit.probes.publications import Publication

_HEADER = "_schema_name"


def entrance(job: Publication) -> Callable[[], None]:
    """Call this at the enqueue, and its result on the job's thread."""
    tasks = sys.modules.get("tenant_schemas_celery.task")
    if tasks is None or not isinstance(job.task, tasks.TenantTask):
        return lambda: None
    return partial(_enter, job, _given_schema() or tasks.headers_with_schema({})[_HEADER])


def _given_schema() -> object:
    """The one in the enqueue call's own `headers`, which a publication does not carry."""
    for frame in stacks.frames():
        if frame.f_globals.get("__name__", "").startswith("racekit.probes."):
            options = frame.f_locals.get("kwargs")
            headers = options.get("headers") if isinstance(options, Mapping) else None
            if isinstance(headers, Mapping) and _HEADER in headers:
                return headers[_HEADER]
    return None


def _enter(job: Publication, schema: object) -> None:
    from django.db import connections

    if schema != import_module("django_tenants.utils").get_public_schema_name():
        task: Any = job.task
        tenant = task.get_tenant_for_schema(schema_name=schema)
        for alias in task.get_tenant_databases():
            connections[alias].set_tenant(tenant, include_public=True)
