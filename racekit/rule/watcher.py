"""Listens to the probes for what the rule needs. The guard and the recorder each extend it."""

from __future__ import annotations

from time import time

from racekit.libraries import library_named
from racekit.probes import context, stacks, units
from racekit.probes.callbacks import CommitHook
from racekit.probes.publications import Publication, in_progress
from racekit.probes.stream import Listener
from racekit.probes.transactions import Level, numbers
from racekit.rule.allowing import allowances
from racekit.rule.django_shapes import alias_of_running_callback
from racekit.rule.journal import ObservedEnqueue
from racekit.rule.project import Project
from racekit.rule.settings import Settings

# At least this many of racekit's own frames lie between `on_open` and the application.
_OWN_FRAMES = 3


class Watcher(Listener):
    def __init__(self, project: Project, settings: Settings) -> None:
        self.project, self.settings = project, settings
        self.publishing: dict[Publication | None, ObservedEnqueue] = {}
        """The enqueue calls that have not returned yet."""

    def on_enqueue(self, enqueue: ObservedEnqueue) -> None:
        """An enqueue call has returned or raised, and did not put its job off until a commit."""
        raise NotImplementedError

    def on_open(self, level: Level) -> None:
        level.unit, level.time = units.current(), time()
        origin = level.origin
        # A report names none of these by a line.
        if not (origin.test_case or origin.name or level.transaction.link.subordinate):
            level.stack = self.project.stack_to_own_call(_OWN_FRAMES)

    def before_publish(self, publication: Publication) -> None:
        self.publishing[publication] = self.observed(publication)

    def before_part(self, whole: Publication, part: Publication) -> None:
        """A project's own enqueue function may begin or end a transaction before it publishes."""
        enqueue = self.publishing.get(whole)
        if enqueue is None or part.stored_by or not is_the_projects_own(whole):
            return
        now = self.observed(whole)
        if not enqueue.moved or sum(map(len, now.chains)) > sum(map(len, enqueue.chains)):
            enqueue.order, enqueue.chains, enqueue.unflushed = now.order, now.chains, now.unflushed
            enqueue.moved = True

    def on_commit_hook(self, hook: CommitHook) -> None:
        if enqueue := self.publishing.get(in_progress()):
            enqueue.hook = hook

    def after_publish(self, publication: Publication) -> None:
        enqueue = self.publishing.pop(publication, None)
        if enqueue is None or publication.postponed:
            return
        # A project's own enqueue function that only registers a callback publishes nothing.
        if enqueue.hook is None or enqueue.hook.ran or publication.parts:
            self.on_enqueue(enqueue)

    def observed(self, publication: Publication) -> ObservedEnqueue:
        chains, unflushed = [], {}
        for transaction in context.open_transactions():
            link = transaction.link
            # A session speaks for the connections that it began. One that has joined a
            # connection's transaction speaks for the savepoints in it.
            if not link.subordinate:
                chains.append([transaction.root] if link.joined else transaction.level.chain())
                unflushed[link] = link.unflushed()
        # The time is from before the push, so that no job seems to start before it was published.
        enqueue = ObservedEnqueue(
            publication,
            next(numbers),
            time(),
            stacks.capture(),
            chains,
            unflushed,
            allowances.get(),
        )
        if any(not chain[-1].origin.test_case for chain in chains):
            enqueue.waited_for = alias_of_running_callback()
        return enqueue


def is_the_projects_own(publication: Publication) -> bool:
    """Whether it is a call of a function that the `enqueue` setting names."""
    return not library_named(publication.library).name
