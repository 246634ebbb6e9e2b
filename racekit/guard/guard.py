"""The guard: attaches the probes, judges each journal, and hands out what it found."""

from __future__ import annotations

import threading
import unittest
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from racekit.errors import RacekitError
from racekit.guard import advice, explain
from racekit.guard.results import GuardFinding, Results
from racekit.probes import outside, registry, stream, units
from racekit.probes.bound_methods import rebind_early_methods
from racekit.probes.mocks import MOCKS
from racekit.probes.named import named_function
from racekit.probes.patches import Function, Patches
from racekit.probes.queues import QUEUES
from racekit.probes.units import Unit
from racekit.rule import judging
from racekit.rule import settings as settings_module
from racekit.rule.allowing import Allowance
from racekit.rule.call_paths import function_and_caller
from racekit.rule.journal import Journal, ObservedEnqueue
from racekit.rule.project import Project
from racekit.rule.watcher import Watcher


class Guard:
    def __init__(self, root: Path) -> None:
        self.project = Project(root)
        self.settings = settings_module.load(self.project.root)
        self.watcher = Watcher(self.project, self.settings)
        self.watcher.on_journal.append(self._judge)
        self.watcher.on_sighting.append(self._count)
        self.test_allowances: list[Allowance] = []
        self.stored_too_early: list[str] = []
        """Why an enqueue could go unseen, for each method that was bound before `attached`."""
        self._results = Results()
        self._lock = threading.RLock()
        self._probes = [
            *registry.DATABASES,
            *registry.THREAD_HOPS,
            *registry.REQUESTS,
            *registry.TEST_HOOKS,
            *QUEUES,
            *MOCKS,
            *map(named_function, self.settings.enqueue),
            *(outside.MAIL if "mail" in self.settings.watch else ()),
            *(outside.HTTP if "http" in self.settings.watch else ()),
        ]

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(stream.listening(self.watcher))
            stack.enter_context(registry.probing(self._probes))
            self.stored_too_early = rebind_early_methods()
            patches = Patches()
            stack.callback(patches.undo)
            # unittest runs these within the test, but what they open wraps it as a fixture's does.
            for cls in (unittest.TestCase, unittest.IsolatedAsyncioTestCase):
                for name in ("_callSetUp", "_callTearDown"):
                    patches.wrap(cls, name, self.as_unit("fixture"))
            yield

    @contextmanager
    def watching(self, kind: Literal["test", "fixture"]) -> Iterator[None]:
        unit = Unit(kind)
        try:
            with units.everywhere(unit):
                yield
        finally:
            self.watcher.on_finish(unit)

    @contextmanager
    def diverting(self, results: Results, *, counted: bool = True) -> Iterator[None]:
        """Put this block's findings and advice into `results`, and not among the run's."""
        with self._lock:
            outer, self._results = self._results, results
        try:
            yield
        finally:
            with self._lock:
                if counted:
                    outer.merge(replace(results, findings={}, advice={}))
                self._results = outer

    @property
    def has_news(self) -> bool:
        watcher = self.watcher
        pending = watcher.journals or watcher.blind_spots or watcher.postponing_lines
        return bool(pending or self._results)

    def collect(self) -> Results:
        """What has been found since the last call."""
        # Work can outlive the request that started it.
        for unit in [unit for unit in list(self.watcher.journals) if unit.finished]:
            self.watcher.on_finish(unit)
        with self._lock:
            results, self._results = self._results, Results()
        blind_spots, self.watcher.blind_spots = self.watcher.blind_spots, set()
        results.blind_spots |= blind_spots
        lines, self.watcher.postponing_lines = self.watcher.postponing_lines, set()
        results.reached |= lines
        return results

    def problems(self) -> set[str]:
        return {*self.stored_too_early, *(probe.problem for probe in self._probes if probe.problem)}

    def require_every_enqueue_seen(self) -> None:
        """For an assertion, which has no summary in which to list what was not observed."""
        if self.stored_too_early:
            raise RacekitError(f"{self.stored_too_early[0]}.")

    def finding_of(self, sighting: ObservedEnqueue, journal: Journal) -> GuardFinding | None:
        if (breach := judging.judge(sighting, journal, self.project)) is None:
            return None
        finding = explain.explain(breach, journal, self.project)
        allowances = (*sighting.allowances, *self.test_allowances, *self.settings.allow)
        reasons = (
            allowance.reason for allowance in allowances if allowance.covers(finding.evidence.path)
        )
        finding.evidence.allowed_because = next(reasons, None)
        return finding

    def as_unit(self, kind: Literal["test", "fixture"]) -> Callable[[Function], Function]:
        def decorate(original: Function) -> Function:
            def call(*args: Any, **kwargs: Any) -> Any:
                with self.watching(kind):
                    return original(*args, **kwargs)

            return call

        return decorate

    def _count(self, journal: Journal, sighting: ObservedEnqueue) -> None:
        publication = sighting.publication
        with self._lock:
            if publication.category != "job":
                self._results.outside[publication.category] += 1
            else:
                mocked = " (mocked)" if publication.mocked else ""
                self._results.enqueues[publication.library + mocked] += 1

    def _judge(self, journal: Journal) -> None:
        if not (journal.sightings or journal.registrations or journal.outstanding):
            return
        found, project = Results(), self.project
        try:
            for sighting in journal.sightings:
                self._judge_sighting(sighting, journal, found)
            for item in advice.about_callbacks(journal, project):
                found.advise(item)
            own = [] if journal.handed_over else journal.registrations
            for registration in own + journal.outstanding:
                places = [project.place(call) for call in project.own_calls(registration.stack)]
                waiting = advice.never_ran(registration, journal)
                for item in advice.about_unrun(registration, project) if waiting else ():
                    found.advise(item)
                names = (place.name for place in places[:1])
                (found.deferred if waiting else found.released).update(names)
                if registration.hook.ran:
                    found.reached.update((place.file, place.line) for place in places[:1])
        except Exception as error:
            # This can run inside the application's request, which must not notice.
            found.blind_spots.add(f"racekit failed to judge an enqueue: {error!r}")
        with self._lock:
            self._results.merge(found)

    def _judge_sighting(self, sighting: ObservedEnqueue, journal: Journal, found: Results) -> None:
        project = self.project
        calls = explain.calls_of(sighting, journal, project)
        found.reached.update((place.file, place.line) for place in map(project.place, calls))
        if finding := self.finding_of(sighting, journal):
            found.add(finding)
            return
        if calls:
            found.safe.add((sighting.publication.job, *function_and_caller(calls, project)))
        for item in advice.about_enqueue(sighting, journal, project):
            found.advise(item)
