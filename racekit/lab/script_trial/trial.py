"""One run of a scenario script under one schedule."""

from __future__ import annotations

from functools import partial
from typing import Self

from racekit.lab.faults import BrokerDown, RequestFailed
from racekit.lab.messages import failure
from racekit.lab.outcomes import Schedule, Story, severity
from racekit.lab.scheduling.steps import Step
from racekit.lab.script_trial.jobs import Jobs
from racekit.lab.script_trial.rollbacks import Rollbacks
from racekit.lab.script_trial.runtime import (
    ScriptPlayer,
    ScriptRuntime,
    transact,
)


class ScriptTrial(ScriptRuntime):
    def play(self) -> Self:
        self._jobs = Jobs(self)
        self.env.reset(self.conditions.strategy)
        if self.replica:
            self.replica.catch_up()
        self.narrator.begin(self.env)
        self._run_actors()
        self._raise_fatal_error()
        self.narrator.end()
        return self

    def conclude(self) -> Self:
        self.judge.decide()
        return self

    def schedule(self) -> Schedule:
        error, complaint = self.request_error, None
        # BrokerDown is the injected fault, and says nothing about the request's code.
        if isinstance(error, Exception) and not isinstance(error, BrokerDown):
            complaint = str(failure(self.env.script.path, "the request failed", error))
        token = self._token(self.conditions.strategy.name, self.env.isolation)
        return Schedule(token, [record.finding() for record in self.judge.records], complaint)

    def story(self) -> Story:
        worst = min(self.judge.records, key=lambda one: severity(one.finding()), default=None)
        return Story(self.schedule(), self.narrator.timeline(worst), self.narrator.events)

    def pause(self, player: ScriptPlayer, step: Step, *, cleanup: bool = False) -> None:
        super().pause(player, step, cleanup=cleanup)
        self._jobs.delivery.on_step(player, step)

    def publish_stored_jobs(self, player: ScriptPlayer) -> None:
        self._jobs.delivery.on_commit(player)

    def _start_request(self, name: str, title: str) -> None:
        self.spawn(name, title, "request", self._request)

    def _request(self, player: ScriptPlayer) -> None:
        function = self.env.script.scenario.request_function
        assert function is not None
        player.rollbacks = Rollbacks(self.injector, player.session)
        error = transact(player, partial(function, player.session.connection, self._jobs.enqueue))
        self.request_error = self.request_error or error
        if error and not isinstance(error, RequestFailed):
            self.narrator.request_failed(player, error)
        self.risk_crash(player)
