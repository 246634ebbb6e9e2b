"""Clients that hold enqueues until the commit, which a mock in front of them would hide."""

from __future__ import annotations

from collections.abc import Callable

from racekit.probes.publications import Publication
from racekit.probes.queues.meanings import unproxied

# Kept on the client, since two RQ queues with one name are equal.
_HOLDS = "_racekit_holds"


def declare(client: object, holds: Callable[[str], bool]) -> None:
    """`holds` takes a job's name, and says whether an enqueue of it would wait right now."""
    setattr(client, _HOLDS, holds)


def would_hold(publication: Publication) -> bool:
    if publication.parts:
        return all(map(would_hold, publication.parts))
    holds = getattr(unproxied(publication.client), "__dict__", {}).get(_HOLDS)
    return bool(holds and holds(publication.job))
