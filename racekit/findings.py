"""What racekit concludes, as plain data."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from enum import IntEnum, StrEnum

from racekit.events import EventKind, Site

JSON_SCHEMA = 1


class Kind(StrEnum):
    """In order of precedence: a job gets the first kind that applies."""

    PHANTOM = "phantom"
    LOST = "lost"
    STALE = "stale"
    EARLY = "early"
    DUPLICATE = "duplicate"
    LATENT = "latent"


MEANINGS = {
    Kind.PHANTOM: "The job was published for a write that was rolled back.",
    Kind.LOST: "The write committed, and its job never started.",
    Kind.STALE: "The job started after the commit and still read the old state.",
    Kind.EARLY: "The job read the state from before the commit.",
    Kind.DUPLICATE: "The job's effect happened more than once.",
    Kind.LATENT: "The job was published before the commit. No harm was seen this time.",
}


class Certainty(StrEnum):
    PROVEN = "proven"
    LIKELY = "likely"
    SUSPECT = "suspect"


class ExitStatus(IntEnum):
    NOTHING_FOUND = 0
    FOUND = 1
    BAD_INPUT = 2
    INCONCLUSIVE = 3


@dataclass(frozen=True, slots=True)
class Moment:
    """One row of a timeline."""

    lane: str
    kind: EventKind | None
    text: str
    committed: str | None = None
    """What every other connection could see after this moment, where that is known."""
    site: Site | None = None
    culprit: bool = False
    """Whether this is the moment that went wrong, such as the read of the old state."""
    job_id: str | None = None
    """Ties a start to its enqueue, in a timeline that may have several jobs."""
    in_transaction: bool | None = None
    """Whether the lane has a transaction open after this moment, where that is known."""
    uncommitted: str | None = None
    """The state that this lane has written and only it can see."""

    def as_json(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("lane", "text", "committed", "culprit")}


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    certainty: Certainty
    job: str
    job_id: str | None = None
    entity: str | None = None
    effect_lost: bool | None = None
    """Whether the write committed and the job's intended effect still went missing."""
    evidence: tuple[Site, ...] = ()
    rescued: bool = False
    """Whether a retry made up for an attempt that read the old state."""
    time: datetime | None = None
    """When the job first shows in the logs."""
