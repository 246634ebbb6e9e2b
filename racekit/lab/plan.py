"""What `racekit run` was asked to do, with its options checked against each other."""

from __future__ import annotations

import time
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal

from racekit.durations import parse_duration
from racekit.errors import RacekitError, unknown
from racekit.findings import Kind
from racekit.lab.faults import NONE, Fault, faults_named
from racekit.lab.scheduling.tokens import Token

POINTS = {
    "before-enqueue": "before a job is published",
    "after-enqueue": "after a job is published",
    "before-commit": "before the COMMIT of a transaction that enqueued",
    "after-commit": "after that COMMIT",
    "before-start": "before a worker starts a job",
    "before-read": "before a job reads the table that it depends on",
    "after-read": "after that read",
}
HARMS = frozenset(Kind) - {Kind.LATENT}
_LONGEST_PAUSE = 3600


class Pauses:
    """`--pause POINT=DURATION` holds an actor in real time, to widen a window or look inside."""

    def __init__(self, specs: Iterable[str] = ()) -> None:
        self.seconds = dict(map(_parse_pause, specs))

    def __bool__(self) -> bool:
        return bool(self.seconds)

    def at(self, point: str) -> None:
        if point in self.seconds:
            time.sleep(self.seconds[point])


def _parse_pause(spec: str) -> tuple[str, float]:
    point, _, duration = (part.strip() for part in spec.lower().partition("="))
    point = point.replace("_", "-")
    if f"before-{point}" in POINTS:
        point = f"before-{point}"
    if point not in POINTS:
        raise unknown("pause point", point, POINTS)
    seconds = parse_duration(duration)
    if seconds is None or seconds > _LONGEST_PAUSE:
        raise RacekitError(
            f"--pause needs a duration of at most an hour, as in {point}=50ms or {point}=2s."
        )
    return point, seconds


NO_PAUSES = Pauses()


class Mode(StrEnum):
    ENUMERATION = "enumeration"
    SEARCH = "search"
    REPLAY = "replay"
    FREE = "free"


@dataclass(frozen=True, kw_only=True)
class RunPlan:
    """Each field is the option of that name. None is for one that was left out."""

    strategy: str | None
    fault: str | None
    isolation: str | None
    replay: Token | None
    pause: Pauses
    free: int | None
    search: bool
    seed: int
    samples: int
    expect: Kind | None
    broker: str | None
    max_schedules: int
    timeout: float
    step: bool
    trace: bool

    def __post_init__(self) -> None:
        if self.free and (self.replay or self.step or self.trace):
            raise RacekitError(
                "--free runs have no schedule, so leave out --replay, --step and --trace."
            )
        if self.search and (self.free or self.replay):
            raise RacekitError(
                "--search chooses its own schedules, so leave out --free and --replay."
            )
        if len(self.faults) > 1 and self.mode not in (Mode.SEARCH, Mode.REPLAY):
            raise RacekitError("several faults at once need --search. `racekit matrix` tries each.")

    @property
    def mode(self) -> Mode:
        if self.search:
            return Mode.SEARCH
        if self.free:
            return Mode.FREE
        return Mode.REPLAY if self.replay else Mode.ENUMERATION

    @property
    def stop_at(self) -> frozenset[Kind]:
        """The kinds at which a large search may end."""
        return frozenset([self.expect]) if self.expect else HARMS

    @cached_property
    def faults(self) -> list[Fault]:
        return faults_named((self.setting("fault") or NONE.name).split(","))

    def setting(self, name: Literal["strategy", "fault", "isolation"]) -> str | None:
        """As it was typed, or as the token has it."""
        asked: str | None = getattr(self, name)
        recorded: str | None = getattr(self.replay, name) if self.replay else asked
        if asked not in (None, recorded):
            raise RacekitError(
                f"this token is for --{name} {recorded}. Leave out --{name} to replay it, or leave "
                f"out --replay to try every order under {asked}."
            )
        return recorded
