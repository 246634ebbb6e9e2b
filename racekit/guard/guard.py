"""The guard: attaches the probes, judges each journal, and hands out what it found."""

from __future__ import annotations

import threading
import unittest
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

from racekit.errors import RacekitError
from racekit.guard import advice, baseline, explain, handovers, lost_jobs, unseen
from racekit.guard.journal import GuardJournal, Registration
from racekit.guard.results import GuardFinding, Results
from racekit.guard.watcher import GuardWatcher
from racekit.libraries import QUEUES
from racekit.probes import outside, registry, stream, units
from racekit.probes.bound_methods import rebind_early_methods
from racekit.probes.mocks import MOCKS
from racekit.probes.named import named_function
from racekit.probes.patches import Function, Patches
from racekit.probes.transactions import numbers
from racekit.probes.units import Unit
from racekit.rule import judging
from racekit.rule import settings as settings_module
from racekit.rule.allowing import Allowance
from racekit.rule.call_paths import ANY, calls_in
from racekit.rule.comments import AllowComments, reason_allowed
from racekit.rule.django_shapes import ATOMIC_REQUESTS
from racekit.rule.journal import ObservedEnqueue
from racekit.rule.openers import opener_at
from racekit.rule.project import Project


class Guard:
    def __init__(self, root: Path) -> None:
        self.project = Project(root)
        self.settings = settings_module.load(self.project.root)
        self.comments = AllowComments(self.project)
        self.watcher = GuardWatcher(self.project, self.settings)
        self.watcher.journal_listeners.append(self._judge)
        self.watcher.enqueue_listeners.append(self._count)
        self.test_allowances: list[Allowance] = []
        self.stored_too_early: list[str] = []
        """Why an enqueue could go unseen, for each method that was bound before `attached`."""
        self._results = Results()
        self._blocks: dict[Unit, Results] = {}
        """The `no_enqueue_in_transaction` blocks that are open, and what each has found."""
        self._other_threads: Unit | None = None
        """While any block is open: the unit of the threads that are in none."""
        self._lock = threading.RLock()
        self._probes = [
            *registry.DATABASES,
            *registry.THREAD_HOPS,
            *registry.REQUESTS,
            *registry.TEST_HOOKS,
            *QUEUES,
            *MOCKS,
            *map(named_function, self.settings.enqueue),
            *outside.probes(self.settings.watch, self.project.owns),
        ]

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(stream.listening(self.watcher))
            stack.enter_context(registry.probing(self._probes))
            stack.enter_context(handovers.following(self.watcher))
            stack.enter_context(unseen.naming(self.watcher))
            self.stored_too_early = rebind_early_methods()
            patches = Patches()
            stack.callback(patches.undo)
            # unittest runs these within the test, but what they open wraps it as a fixture's does.
            for cls in (unittest.TestCase, unittest.IsolatedAsyncioTestCase):
                for name in ("_callSetUp", "_callTearDown"):
                    patches.wrap(cls, name, self.as_unit("fixture"))
            yield

    def begin(self, kind: Literal["test", "fixture"]) -> Unit:
        return units.begin_ambient(Unit(kind))

    def end(self, unit: Unit) -> None:
        units.end_ambient(unit)
        if unit in self.watcher.journals:
            self.watcher.on_finish(unit)

    @contextmanager
    def block(self, results: Results) -> Iterator[None]:
        """Put what this block finds into `results`, and not among the run's findings.

        Nothing tells for which block another thread works, so its jobs count for every open one.
        """
        unit, began = Unit("test"), next(numbers)
        unit.interrupted = units.entered()
        with self._lock:
            self._other_threads = self._other_threads or self.begin("test")
            self._blocks[unit], others = results, self._other_threads
        try:
            with units.entering(unit):
                yield
        finally:
            unit.finished = True
            self.watcher.on_finish(unit)
            with self._lock:
                if journal := self.watcher.journals.get(others):
                    self._judge_into(results, journal, since=began)
                del self._blocks[unit]
                if not self._blocks:
                    units.end_ambient(others)
                    self.watcher.journals.pop(others, None)
                    self._other_threads = None
                # The run has counted the enqueues already.
                uncounted = replace(results, enqueues=Counter(), outside=Counter())
                self._results.merge(replace(uncounted, findings={}, advice={}))

    @contextmanager
    def discarding(self) -> Iterator[None]:
        """Forget all that is seen in this block, on any thread."""
        with self._lock:
            outer, self._results = self._results, Results()
        try:
            yield
        finally:
            self.collect()
            self._results = outer

    @property
    def has_news(self) -> bool:
        """Whether there may be a finding or advice. Totals can wait for a later `collect`."""
        return bool(self._results.findings or self._results.advice or self.watcher.journals)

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
        libraries, self.watcher.mocked_deferrals = self.watcher.mocked_deferrals, []
        results.enqueues.update(f"{library} (deferred)" for library in libraries)
        return results

    def problems(self) -> set[str]:
        return {*self.stored_too_early, *(probe.problem for probe in self._probes if probe.problem)}

    def require_every_enqueue_seen(self) -> None:
        """For an assertion, which has no summary in which to list what was not observed."""
        if self.stored_too_early:
            raise RacekitError(f"{self.stored_too_early[0]}.")

    def finding_of(self, enqueue: ObservedEnqueue, journal: GuardJournal) -> GuardFinding | None:
        finding = None
        if unsafe := judging.judge(enqueue, journal, self.project):
            finding = explain.explain(unsafe, journal, self.project)
            finding.evidence.notes[:0] = filter(None, [enqueue.note])
        elif journal.rolled_back:
            finding = lost_jobs.for_an_undone_row(enqueue, journal, self.project)
        return finding and self._with_allowance(finding, enqueue.allowances)

    def _with_allowance(self, finding: GuardFinding, around: Iterable[Allowance]) -> GuardFinding:
        allowances = (*around, *self.test_allowances, *self.settings.allow)
        seen = finding.evidence
        comments = self.comments.at([*seen.calls_in_transaction, seen.opener])
        seen.allowed_because = reason_allowed(seen.path, comments, allowances)
        seen.notes += [comment.without_a_reason for comment in comments if not comment.reason]
        return finding

    def as_unit(self, kind: Literal["test", "fixture"]) -> Callable[[Function], Function]:
        def decorate(original: Function) -> Function:
            def call(*args: Any, **kwargs: Any) -> Any:
                unit = self.begin(kind)
                try:
                    return original(*args, **kwargs)
                finally:
                    self.end(unit)

            return call

        return decorate

    def _blocks_around(self, unit: Unit | None) -> list[Results]:
        while unit and self._blocks:
            if unit is self._other_threads:
                return list(self._blocks.values())
            if unit in self._blocks:
                return [self._blocks[unit]]
            unit = unit.test
        return []

    def _count(self, journal: GuardJournal, enqueue: ObservedEnqueue) -> None:
        publication = enqueue.publication
        with self._lock:
            for results in (self._results, *self._blocks_around(journal.unit)):
                if publication.category != "job":
                    results.outside[publication.category] += 1
                elif publication.mocked:
                    results.enqueues[f"{publication.library} (mocked)"] += 1
                else:
                    results.enqueues[publication.library] += 1

    def _judge(self, journal: GuardJournal) -> None:
        if journal.enqueues or journal.registrations or journal.outstanding:
            with self._lock:
                for results in self._blocks_around(journal.unit) or [self._results]:
                    self._judge_into(results, journal)

    def _judge_into(self, found: Results, journal: GuardJournal, since: int = 0) -> None:
        try:
            for enqueue in journal.enqueues:
                if enqueue.order > since:
                    self._judge_enqueue(enqueue, journal, found)
            if journal.registrations or journal.outstanding:
                self._judge_callbacks(journal, found)
        except Exception as error:
            # This can run inside the application's request, which must not notice.
            found.blind_spots.add(f"racekit failed to judge an enqueue: {error!r}")

    def _judge_enqueue(
        self, enqueue: ObservedEnqueue, journal: GuardJournal, found: Results
    ) -> None:
        project = self.project
        calls = calls_in(enqueue.stack, journal.unit, project)
        found.reached.update([(place.file, place.line) for place in map(project.place, calls)])
        if finding := self.finding_of(enqueue, journal):
            found.add(finding)
            return
        if calls:
            # A view that ATOMIC_REQUESTS no longer wraps is mended too.
            openers = [ATOMIC_REQUESTS] if journal.unit.kind == "request" else []
            levels = filter(None, map(journal.application_level, enqueue.chains))
            openers += [opener_at(level, project, calls).name for level in levels]
            job = enqueue.publication.job
            found.safe.update(baseline.paths_through(job, calls, openers, project))
        for item in advice.about_enqueue(enqueue, journal, project):
            found.advise(item)

    def _judge_callbacks(self, journal: GuardJournal, found: Results) -> None:
        for item in advice.about_callbacks(journal, self.project):
            found.advise(item)
        for registration in journal.registrations:
            if finding := lost_jobs.dropped(registration, journal, self.project):
                found.add(self._with_allowance(finding, registration.allowances))
        own = [] if journal.handed_over else journal.registrations
        for registration in own + journal.outstanding:
            self._note_callback(registration, journal, found)

    def _note_callback(
        self, registration: Registration, journal: GuardJournal, found: Results
    ) -> None:
        """Under a test's wrapper a callback never runs. Its code can still confirm the fix."""
        project, block, hook = self.project, registration.block, registration.hook
        if hook.dropped_by or not (calls := project.own_calls(registration.stack)):
            return
        place, job = project.place(calls[0]), registration.job
        found.reached.update([(each.file, each.line) for each in map(project.place, calls)])
        never_ran = advice.never_ran(registration, journal)
        openers = [opener_at(block, project, calls).name] if block else []
        paths = baseline.paths_through(job.job if job else ANY, calls, openers, project)
        if never_ran and job is None:
            found.advise(advice.about_unrun(place))
            found.deferred.update(paths)
            return
        found.safe.update(paths)
        if never_ran and job and job.category == "job":
            found.enqueues[f"{job.library} (deferred)"] += 1
            for item in advice.about_replicas(job, registration.stack, project):
                found.advise(item)
