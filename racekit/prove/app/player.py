"""The request or one attempt at a job, as a trial sees it while it runs."""

from __future__ import annotations

from contextvars import ContextVar
from dataclasses import dataclass, field

from racekit.events import Site
from racekit.lab.trial import Player
from racekit.probes.links import Link
from racekit.probes.publications import Publication
from racekit.probes.transactions import Level
from racekit.prove.app.judge import JobHistory


@dataclass(eq=False)
class AppPlayer(Player):
    lane: str
    """Its column in the timeline."""
    job: JobHistory | None
    """None for the request."""
    backends: dict[Link, int] = field(default_factory=dict)
    children: list[JobHistory] = field(default_factory=list)
    written: dict[Link, set[str | None]] = field(default_factory=dict)
    """The tables of its uncommitted writes."""
    opened_at: dict[Link, Site | None] = field(default_factory=dict)
    sending: int = 0
    """The moment of its latest statement."""
    publishing: Publication | None = None
    stored_in: Level | None = None
    """Where a table queue inserted the job that is being published."""

    @property
    def is_request(self) -> bool:
        return self.role == "request"

    def note_commit(self, tables: set[str | None]) -> None:
        if not tables:
            return
        for job in self.children:
            job.note_enqueuers_commit(tables)


playing: ContextVar[AppPlayer | None] = ContextVar("racekit_app_player", default=None)
