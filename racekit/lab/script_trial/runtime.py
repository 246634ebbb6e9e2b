"""A request, a worker or a relay, as the lab sees it while it runs."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal

from racekit.lab.scenario import ScriptError
from racekit.lab.scheduling.scheduler import Actor
from racekit.lab.script_trial.judge import Record
from racekit.lab.script_trial.rollbacks import Rollbacks
from racekit.lab.setup.sessions import ActorSession
from racekit.probes.links import Statement
from racekit.probes.transactions import Level

if TYPE_CHECKING:
    from racekit.lab.script_trial.trial import ScriptTrial

Role = Literal["request", "worker", "relay"]


@dataclass(eq=False)
class ScriptPlayer:
    trial: ScriptTrial
    actor: Actor
    session: ActorSession
    role: Role
    rollbacks: Rollbacks | None = None
    reader: ScriptPlayer | None = None
    """The same worker, on its connection to the replica."""
    on_replica: bool = False
    record: Record | None = None
    """The job whose code is running, which under `inline` can be on the request's lane."""
    attempt: int = 1
    inline: bool = False
    started_after_commit: bool = False
    enqueues: list[Record] = field(default_factory=list)
    enqueuing: bool = False
    stored: list[tuple[Record, Level]] = field(default_factory=list)
    """Jobs in a table, whose rows are not yet committed."""
    has_woken_a_poller: bool = False
    has_committed: bool = False
    closing: bool = False
    """The script has returned, and the lab is ending its transaction."""
    empty_handed: bool = False
    """It is polling, and has found nothing so far."""
    dead: bool = False
    statement: Statement | None = None
    began_uncommitted: bool = False


current: ContextVar[ScriptPlayer | None] = ContextVar("racekit_player", default=None)


def playing() -> ScriptPlayer:
    if player := current.get():
        return player
    raise ScriptError("enqueue and send must be called on the thread that the lab started.")
