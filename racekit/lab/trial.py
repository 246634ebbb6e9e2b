"""One run of some requests and their jobs under one schedule, for scripts and applications alike.

`Trial` starts the requests, pauses each actor at its steps, injects crashes and builds the replay
token. A subclass supplies the code to run, a narrator that writes down what happens, and a judge
that says what it amounts to.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import FrameType
from typing import Generic, Literal, Self, TypeVar

from racekit.findings import Moment
from racekit.lab import faults
from racekit.lab.faults import Crashed, Injector
from racekit.lab.isolation import Isolation
from racekit.lab.outcomes import Schedule, Story
from racekit.lab.scheduling import tokens
from racekit.lab.scheduling.scheduler import Actor, Scheduler, Start, Unsteered
from racekit.lab.scheduling.search import Chooser
from racekit.lab.scheduling.steps import Step

Role = Literal["request", "worker", "relay"]

_CRASHES = {
    "request": faults.CRASH_AFTER_COMMIT,
    "worker": faults.WORKER_CRASH,
    "relay": faults.RELAY_CRASH,
}


@dataclass(eq=False)
class Player:
    """What a trial knows about one actor while it runs. Each actor stands for a process."""

    actor: Actor
    role: Role
    has_committed: bool = field(default=False, init=False)
    dead: bool = field(default=False, init=False)


AnyPlayer = TypeVar("AnyPlayer", bound=Player)


class Narrator(Generic[AnyPlayer]):
    """Hears what happens in a trial. This one writes nothing down, which keeps a search quick."""

    def __init__(self) -> None:
        self.moments: list[Moment] = []

    def blocked(self, player: AnyPlayer, holder: Actor) -> None: ...
    def crashed(self, player: AnyPlayer) -> None: ...


class Trial(ABC, Generic[AnyPlayer]):
    narrator: Narrator[AnyPlayer]
    blockers: Callable[[int], list[int]]
    cancel: Callable[[int], None]

    def __init__(
        self,
        injector: Injector,
        choose: Chooser | None,
        start: Start,
        timeout: float,
        requests: int = 1,
    ) -> None:
        """Without `choose`, nobody steers the actors."""
        self.injector, self._requests = injector, requests
        self.actors: list[str] = []
        """Their names, in the order that they became ready. A token counts them in this order."""
        self.players: dict[Actor, AnyPlayer] = {}
        self.request_error: BaseException | None = None
        self._fatal_error: Exception | None = None
        self.scheduler = (
            Scheduler(self, start, choose, timeout) if choose else Unsteered(start, timeout)
        )

    @property
    def steps(self) -> list[Step]:
        return self.scheduler.taken

    def run(self) -> Self:
        return self.play().conclude()

    @abstractmethod
    def play(self) -> Self:
        """Reset the database, and run the actors to their end."""

    @abstractmethod
    def conclude(self) -> Self:
        """Have the judge look at what `play` left behind, before the next trial resets it."""

    @abstractmethod
    def schedule(self) -> Schedule:
        """The token and the judge's findings."""

    @abstractmethod
    def story(self) -> Story:
        """The schedule with its timeline, in which the moment that went wrong is marked."""

    @abstractmethod
    def locate(self, frame: FrameType | None) -> str:
        """The user's line on this stack, as in " at shop.py:12", or else nothing."""

    @abstractmethod
    def _start_request(self, name: str, title: str) -> None: ...

    @abstractmethod
    def _kill(self, player: AnyPlayer) -> None:
        """Make the player dead, as if its process had died here."""

    def add_actor(self, actor: Actor, delay: float = 0) -> None:
        self.actors.append(actor.name)
        self.scheduler.spawn(actor, delay)

    def pause(self, player: AnyPlayer, step: Step, *, cleanup: bool = False) -> None:
        """Wait for the step's turn. `cleanup` is for one such as SAVEPOINT or ROLLBACK."""
        # To die before a savepoint is the same as to die before the statement that follows it.
        if not cleanup:
            self.risk_crash(player)
        self.scheduler.pause(player.actor, step, cleanup=cleanup)

    def risk_crash(self, player: AnyPlayer) -> None:
        """Raise `Crashed` if the player is dead, or if the fault kills it here."""
        if not player.dead:
            # A request that dies before its commit is only a rollback, which is another fault.
            exposed = player.role != "request" or player.has_committed
            if not (exposed and self.injector.strikes(_CRASHES[player.role], player.actor.name)):
                return
            self._kill(player)
        raise Crashed

    def on_blocked(self, actor: Actor, holders: list[Actor]) -> None:
        self.narrator.blocked(self.players[actor], holders[0])

    def fail(self, error: Exception) -> None:
        """Give this trial no verdict. `play` raises the first such error at its end."""
        self._fatal_error = self._fatal_error or error

    @contextmanager
    def fatal_errors(self, kind: type[Exception] = Exception) -> Iterator[None]:
        """An error in the block fails the trial, even if the user's code swallows it."""
        try:
            yield
        except kind as error:
            self.fail(error)
            raise

    def _run_actors(self) -> None:
        self._start_request("request", "the request")
        for number in range(2, self._requests + 1):
            self._start_request(f"request {number}", f"request {number}")
        self.scheduler.run()

    def _raise_fatal_error(self) -> None:
        if self._fatal_error:
            raise self._fatal_error

    def _token(self, strategy: str, isolation: Isolation) -> tokens.Token | None:
        """None for an unsteered trial, which has no steps to repeat."""
        if not self.steps:
            return None
        numbers = {actor: number for number, actor in enumerate(self.actors)}
        turns = tuple(numbers[step.actor] for step in self.steps)
        return tokens.Token(
            strategy,
            self.injector.points,
            isolation,
            turns,
            tokens.digest(self.steps),
            self._requests,
        )
