"""One run of a scenario under one schedule: its actors, their steps, and their deaths."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from types import FrameType
from typing import Self

from racekit.lab import faults
from racekit.lab.faults import Crashed, Injector, RequestFailed
from racekit.lab.pauses import Pauses
from racekit.lab.scheduling.scheduler import Actor, Scheduler
from racekit.lab.scheduling.search import Chooser
from racekit.lab.scheduling.steps import EVERYTHING, Footprint, Step
from racekit.lab.scheduling.unsteered import Unsteered
from racekit.lab.script_trial import runtime
from racekit.lab.script_trial.delivery import Delivery
from racekit.lab.script_trial.jobs import Jobs, transact
from racekit.lab.script_trial.judge import ScriptJudge
from racekit.lab.script_trial.narrator import TracingNarrator
from racekit.lab.script_trial.rollbacks import Rollbacks
from racekit.lab.script_trial.runtime import ScriptPlayer, Role
from racekit.lab.setup.environment import Environment
from racekit.lab.strategies import Strategy

Results = dict[tuple[str, str, str], object]

_CRASHES = {
    "request": faults.CRASH_AFTER_COMMIT,
    "worker": faults.WORKER_CRASH,
    "relay": faults.RELAY_CRASH,
}


@dataclass(frozen=True)
class Conditions:
    strategy: Strategy
    timeout: float
    pauses: Pauses = field(default_factory=Pauses)
    reference: Results = field(default_factory=dict)
    """What each job's reads returned when it ran after the commit."""
    requests: int = 1


class ScriptTrial:
    def __init__(
        self,
        env: Environment,
        conditions: Conditions,
        injector: Injector,
        choose: Chooser | None,
        narrator: TracingNarrator | None = None,
    ) -> None:
        self.env, self.conditions, self.narrator = env, conditions, narrator
        self.injector = injector
        self.judge, self.jobs, self.delivery = ScriptJudge(env), Jobs(self), Delivery(self)
        self.results: Results = {}
        self.actors: list[str] = []
        self.request_error: BaseException | None = None
        self.replica = env.replica if faults.REPLICA_LAG in injector.faults else None
        self._fatal: BaseException | None = None
        timeout = conditions.timeout + sum(conditions.pauses.seconds.values())
        self.scheduler = (
            Scheduler(self, env.threads.run, choose, timeout)
            if choose
            else Unsteered(env.threads.run, timeout)
        )
        self.blockers, self.cancel = env.blockers, env.cancel

    @property
    def steps(self) -> list[Step]:
        return self.scheduler.taken

    def run(self) -> Self:
        self.env.reset(self.conditions.strategy)
        if self.replica:
            self.replica.catch_up()
        if self.narrator:
            self.narrator.begin(self.env)
        for number in range(1, self.conditions.requests + 1):
            name = "request" if number == 1 else f"request {number}"
            self.spawn(name, "the request" if number == 1 else name, "request", self._request)
        self.scheduler.run()
        if self._fatal:
            raise self._fatal
        self.judge.judge()
        if self.narrator:
            self.narrator.end()
        return self

    @contextmanager
    def fatal_errors(self) -> Iterator[None]:
        """An error in the block is no part of the schedule, even if the script swallows it."""
        try:
            yield
        except Exception as error:
            self._fatal = self._fatal or error
            raise

    def locate(self, frame: FrameType | None) -> str:
        site = self.env.script.site_of(frame)
        return f" at {self.env.script.path.name}:{site.line}" if site else ""

    def on_blocked(self, actor: Actor, holders: list[Actor]) -> None:
        if self.narrator:
            self.narrator.blocked(actor, holders)

    def on_commit(self, player: ScriptPlayer, *, wrote: bool) -> None:
        self.judge.note_commit()
        player.has_committed |= wrote
        if self.replica and wrote and (player.role == "request" or player.enqueues):
            name = f"replica {len([a for a in self.actors if a.startswith('replica')])}"
            step = Step(name, "replay", Footprint(reads=EVERYTHING, commits=EVERYTHING))
            self._add(Actor(name, "the replica", self._replay, step))

    def pause(self, player: ScriptPlayer, step: Step, *, cleanup: bool = False) -> None:
        # To die before a savepoint is the same as to die before the statement that follows it.
        if player.dead or not cleanup:
            self.risk_crash(player)
        self.scheduler.pause(player.actor, step, cleanup=cleanup)
        self.delivery.on_step(player, step)

    def risk_crash(self, player: ScriptPlayer) -> None:
        player = runtime.playing() if player.on_replica else player
        exposed = player.role != "request" or player.has_committed
        if not player.dead:
            if not (exposed and self.injector.strikes(_CRASHES[player.role], player.actor.name)):
                return
            step = Step(player.actor.name, "crash", Footprint(locks=player.session.locks))
            self.scheduler.pause(player.actor, step)
            if self.narrator:
                self.narrator.crashed(player)
            for record in player.enqueues if player.role == "request" else ():
                record.cut_off = not (record.requested_in and record.requested_in.undone)
            for part in filter(None, (player, player.reader)):
                part.dead = True
                self.env.sever(part.session)
        raise Crashed

    def spawn(
        self,
        name: str,
        title: str,
        role: Role,
        body: Callable[[ScriptPlayer], None],
        delay: float = 0,
    ) -> None:
        def live() -> None:
            session = self.env.borrow(name if role == "request" else role)
            actor.backend = session.backend
            player = ScriptPlayer(self, actor, session, role)
            runtime.current.set(player)
            try:
                body(player)
            finally:
                actor.backend = None
                for part in filter(None, (player, player.reader)):
                    self.env.give_back(part.session)

        actor = Actor(name, title, partial(self._guarded, live), Step(name, f"start {title}"))
        self._add(actor, delay)

    def _add(self, actor: Actor, delay: float = 0) -> None:
        self.actors.append(actor.name)
        self.scheduler.spawn(actor, delay)

    def _guarded(self, live: Callable[[], None]) -> None:
        with suppress(Crashed, Exception), self.fatal_errors():
            live()

    def _replay(self) -> None:
        assert self.replica is not None
        self._guarded(self.replica.catch_up)
        if self.narrator:
            self.narrator.replayed()

    def _request(self, player: ScriptPlayer) -> None:
        function = self.env.script.scenario.request_function
        assert function is not None
        player.rollbacks = Rollbacks(self.injector, player.session)
        error = transact(player, partial(function, player.session.connection, self.jobs.enqueue))
        self.request_error = self.request_error or error
        if error and self.narrator and not isinstance(error, RequestFailed):
            self.narrator.request_failed(player, error)
        self.risk_crash(player)
