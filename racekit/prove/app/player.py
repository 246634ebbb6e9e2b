"""An application's request or job while it runs, and the timeline that is kept of them."""

from __future__ import annotations

import sys
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType

from racekit.events import EventKind, Site
from racekit.findings import Moment
from racekit.lab.scheduling.scheduler import Actor
from racekit.lab.trial import Narrator, Player
from racekit.probes.links import Link
from racekit.probes.publications import Publication
from racekit.probes.transactions import Level
from racekit.prove.app.judge import JobHistory
from racekit.rule.project import Project

_AFTER_TRANSACTION = (EventKind.COMMIT, EventKind.ROLLBACK, EventKind.CRASH, EventKind.FINISH)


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
        if tables:
            for job in self.children:
                job.note_enqueuers_commit(tables)


playing: ContextVar[AppPlayer | None] = ContextVar("racekit_app_player", default=None)


class AppNarrator(Narrator[AppPlayer]):
    def __init__(self, project: Project) -> None:
        super().__init__()
        self._project = project

    def tell(
        self, player: AppPlayer, text: str, kind: EventKind | None = None, job_id: str | None = None
    ) -> int:
        """Add a moment to the timeline, and return its position."""
        site = self.site(sys._getframe()) if playing.get() else None
        inside = kind not in _AFTER_TRANSACTION and any(
            link.transaction for link in player.backends
        )
        self.moments.append(
            Moment(player.lane, kind, text, site=site, job_id=job_id, in_transaction=inside)
        )
        return len(self.moments) - 1

    def blocked(self, player: AppPlayer, holder: Actor) -> None:
        self.tell(player, f"waits for a lock that {holder.title} holds")

    def crashed(self, player: AppPlayer) -> None:
        self.tell(player, "its process dies", EventKind.CRASH)

    def site(self, frame: FrameType | None) -> Site | None:
        while frame and not self._project.owns(frame.f_code):
            frame = frame.f_back
        if frame is None:
            return None
        place = self._project.place_at(frame.f_code, frame.f_lineno)
        return Site(place.file, place.line)

    def source_line(self) -> Site | None:
        """The application's current line, with a full path so that a report can quote it."""
        site = self.site(sys._getframe())
        return Site(str(self._project.root / site.file), site.line) if site else None


def shortened(sql: str) -> str:
    text = " ".join(sql.replace('"', "").split())
    _, found, rest = text.partition(" FROM ")
    text = f"SELECT ... FROM {rest}" if found and text.startswith("SELECT") else text
    return text if len(text) <= 70 else f"{text[:67]}..."
