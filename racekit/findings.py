"""What racekit concludes, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, StrEnum
from typing import Generic, TypeVar

from racekit.events import EventKind, Site

JSON_SCHEMA = 1
CULPRIT_MARK = ">>"
# Wide enough for the usual lanes, so that lines printed one at a time stay aligned.
_LANE_WIDTH = 9


class Kind(StrEnum):
    """In order of precedence: a job gets the first kind that applies."""

    PHANTOM = "phantom"
    LOST = "lost"
    STALE = "stale"
    EARLY = "early"
    DUPLICATE = "duplicate"
    VIOLATION = "violation"
    LATENT = "latent"


def first_kind(applies: Mapping[Kind, object]) -> Kind | None:
    """The kind that a job gets, given whether each one applies.

    A job that read the old state of a write that then rolled back is both `early` and `phantom`.
    It gets `phantom`, because waiting for the commit would not have helped it.
    """
    return next((kind for kind in Kind if applies.get(kind)), None)


def rank(value: StrEnum | None) -> int:
    """A sort key for kinds or certainties. The worst or surest comes first, and None last."""
    return len(Kind) if value is None else list(type(value)).index(value)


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


def timeline_lines(moments: Sequence[Moment], *, show_sites: bool = True) -> list[str]:
    """A timeline as plain text: a numbered line for each moment, with `>>` at the culprit."""
    width = max([_LANE_WIDTH, *(len(moment.lane) for moment in moments)])
    lines = []
    for number, moment in enumerate(moments, 1):
        mark = f"{CULPRIT_MARK} {number}" if moment.culprit else number
        where = f" at {moment.site}" if show_sites and moment.site else ""
        text = " ".join(moment.text.splitlines())
        lines.append(f"{mark:>5}  {moment.lane:{width}} {text}{where}")
    return lines


Evidence = TypeVar("Evidence")


@dataclass(slots=True)
class Finding(Generic[Evidence]):
    """What became of one job, whichever part of racekit judged it. None means "not known"."""

    kind: Kind | None
    """None only in the lab, which also keeps the jobs that it judged and found no race in."""
    certainty: Certainty
    job: str
    evidence: Evidence
    """What only one source can tell. The guard, the lab and the logs each have a class for it."""
    job_id: str | None = None
    entity: str | None = None
    effect_lost: bool | None = None
    """Whether the write committed and the job's intended effect still went missing."""
    site: Site | None = None
    """The line of source that enqueued the job."""
    opened_at: Site | None = None
    """The line of source that opened the transaction."""
    at_risk: bool = True
    """It was harmed, or may have run ahead of its commit. Only a log's evidence clears this."""

    def as_json(self) -> dict[str, object]:
        """The fields that a finding has in the JSON of every command."""
        return {
            "kind": self.kind,
            "certainty": self.certainty,
            "job": self.job,
            "job_id": self.job_id,
            "entity": self.entity,
            "effect_lost": self.effect_lost,
            "site": self.site and self.site.as_json(),
            "opened_at": self.opened_at and self.opened_at.as_json(),
        }
