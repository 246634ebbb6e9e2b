"""A replay token: all that is needed, besides the script, to repeat one schedule."""

from __future__ import annotations

import itertools
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

from racekit.errors import RacekitError
from racekit.lab.isolation import Isolation
from racekit.lab.scheduling.scheduler import MAX_STEPS
from racekit.lab.scheduling.search import Ready
from racekit.lab.scheduling.steps import Step

APPLICATION = "app"
"""Stands for the strategy of a real application."""
_VERSION = "1"
_TOKEN = re.compile(
    r"(?P<strategy>[\w-]+)\.(?P<faults>[\w@+-]+)\.(?P<isolation>rc|rr|s)(?P<requests>[2-9]?)"
    r"\.(?P<turns>(?:[a-z]+\d{1,4})+)\.(?P<digest>[0-9a-f]{6})"
)
_ISOLATIONS = {"".join(word[0] for word in level.split("-")): level for level in Isolation}


class WrongToken(RacekitError):
    def __init__(self) -> None:
        super().__init__(
            "the replay token does not fit this scenario. It is from another script, or the "
            "script has changed since: run again without --replay to get a new token."
        )


@dataclass(frozen=True)
class Token:
    """Written as `1.direct.rollback@request_1.rc.a8b2.95d9e5`.

    The parts are the version, the strategy, each fault with its point, the isolation level, the
    turns and the digest. `a8b2` means that the first actor takes 8 steps, and then the second 2.
    """

    strategy: str
    faults: tuple[tuple[str, str], ...]
    """Each fault's name, and the point where it strikes."""
    isolation: Isolation
    turns: tuple[int, ...]
    """For each step, which actor took it, counted in the order that they became ready."""
    digest: str
    requests: int = 1

    @property
    def fault(self) -> str:
        return ",".join(name for name, _ in self.faults) or "none"

    def __str__(self) -> str:
        level = next(short for short, level in _ISOLATIONS.items() if level is self.isolation)
        runs = "".join(
            "z" * (turn // 25) + chr(ord("a") + turn % 25) + str(len(list(run)))
            for turn, run in itertools.groupby(self.turns)
        )
        faults = "+".join(f"{name}@{point}".rstrip("@") for name, point in self.faults) or "none"
        if self.requests > 1:
            level += str(self.requests)
        return ".".join([_VERSION, self.strategy, faults, level, runs, self.digest])

    @classmethod
    def parse(cls, text: str) -> Token:
        version, _, rest = text.strip().partition(".")
        match = _TOKEN.fullmatch(rest)
        runs = re.findall(r"(z*)([a-y])(\d+)", match["turns"]) if match else []
        if version != _VERSION or not match or sum(int(n) for *_, n in runs) > MAX_STEPS:
            raise RacekitError(
                f"{text!r} is not a replay token. Copy one whole from the end of a run's output."
            )
        turns = [25 * len(z) + ord(c) - ord("a") for z, c, n in runs for _ in range(int(n))]
        faults = tuple(part.partition("@")[::2] for part in match["faults"].split("+"))
        return cls(
            match["strategy"],
            tuple(fault for fault in faults if fault[0] != "none"),
            _ISOLATIONS[match["isolation"]],
            tuple(turns),
            match["digest"],
            int(match["requests"] or 1),
        )


def digest(steps: Sequence[Step]) -> str:
    """A checksum of the operations. It leaves out their lines, so a token survives moved code."""
    operations = " ".join(f"{step.actor}:{step.label.split()[0]}" for step in steps)
    return f"{zlib.crc32(operations.encode()) >> 8:06x}"


class Replay:
    """The chooser that follows a token."""

    def __init__(self, token: Token) -> None:
        self._turns = token.turns
        self._actors: list[str] = []

    def __call__(self, ready: Ready, taken: Sequence[Step]) -> str:
        self._actors += [actor for actor in ready if actor not in self._actors]
        try:
            actor = self._actors[self._turns[len(taken)]]
        except IndexError:
            raise WrongToken from None
        if actor not in ready:
            raise WrongToken
        return actor
