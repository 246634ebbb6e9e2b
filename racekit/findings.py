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
