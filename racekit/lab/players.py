"""The request, or one attempt at a job, as the lab sees it while it runs."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING

from racekit.lab.lanes import Lane
from racekit.lab.ledger import Record
from racekit.lab.scheduler import Actor
from racekit.probes.links import Statement

if TYPE_CHECKING:
    from racekit.lab.trial import Trial


@dataclass(eq=False)
class Player:
    trial: Trial
    actor: Actor
    lane: Lane
    record: Record | None = None
    """The job whose code is running, which under `inline` can be on the request's lane."""
    attempt: int = 1
    enqueues: int = 0
    enqueuing: bool = False
    closing: bool = False
    """The script has returned, and the lab is ending its transaction."""
    statement: Statement | None = None
    began_uncommitted: bool = False


current: ContextVar[Player | None] = ContextVar("racekit_player", default=None)
