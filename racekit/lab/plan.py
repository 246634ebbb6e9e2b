"""What `racekit run` was asked to do, with its options checked against each other."""

from __future__ import annotations

from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from typing import Literal

from racekit.errors import RacekitError
from racekit.findings import Kind
from racekit.lab.faults import NONE, Fault, faults_named
from racekit.lab.pauses import Pauses
from racekit.lab.scheduling.tokens import Token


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
