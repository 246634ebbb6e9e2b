"""Judges what really happened to each job of a script, from committed rows and counted effects.

Enqueues of one job with the same arguments are twins. They ask for one piece of work, so their
effects are counted together, and it does not matter which of them did it.

The judge never reads the trace, so that it and the log checker can test each other.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from racekit.events import Site
from racekit.findings import Certainty, Finding, Kind, first_kind
from racekit.lab.faults import BrokerDown
from racekit.lab.outcomes import LabEvidence, LabFinding
from racekit.lab.scenario import PRESENT, DeclaredJob, Row, describe
from racekit.lab.setup.environment import Environment
from racekit.lab.setup.watched_rows import Dependency, RowWrite, Watch
from racekit.probes.transactions import Level

WHOLE_RUN = "the whole run"
"""In place of a job's name, in a finding that no one job is to blame for."""


class Usual(NamedTuple):
    """What extra copies of a request do even in a serial run, so that it is no harm."""

    effects: Mapping[tuple[DeclaredJob, str], int] = {}
    """How often a job may have the effect with this label, where that is more than once."""
    check_fits: bool = True


@dataclass(eq=False)
class Record:
    """One enqueue call and all that came of it."""

    id: str
    job: DeclaredJob
    args: tuple[object, ...]
    watch: Dependency
    key: str
    requested_in: Level | None
    enqueued_at: Site | None
    opened_at: Site | None
    committed: bool = False
    old_states: set[str] = field(default_factory=set)
    published: bool = False
    published_uncommitted: bool = False
    started: bool = False
    cut_off: bool = False
    """The request died before it could commit or undo the enqueue call."""
    saw_needed: bool = False
    saw_old: str | None = None
    read_at: Site | None = None
    stale: bool = False
    read_across_commit: bool = False
    """An unsteered read that differs from the reference run's, with the commit close behind."""
    ran_ahead: bool = False
    """It declares no row, and used a table that its enqueuer had written and not yet committed."""
    redelivered: bool = False
    attempts_that_wrote: set[int] = field(default_factory=set)
    twins: list[Record] = field(default_factory=list, repr=False)
    """They include this one."""
    effects: Counter[str] = field(default_factory=Counter)
    """Those of all its twins."""
    sends: Counter[str] = field(default_factory=Counter)
    """Those that it sent itself."""
    sent_again: bool = False
    certainty: Certainty = Certainty.PROVEN
    failed_check: str | None = None
    difference: str | None = None
    error: BaseException | None = None
    kind: Kind | None = None
    missing: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()

    @property
    def entity(self) -> str | None:
        return self.watch.entity(self.key) or None

    @property
    def subject(self) -> str:
        return f"{self.job.name} for {self.entity}" if self.entity else self.job.name

    @property
    def is_anomaly(self) -> bool:
        return self.kind not in (None, Kind.LATENT)

    @property
    def call_undone(self) -> bool:
        return self.requested_in is not None and self.requested_in.undone

    @property
    def undelivered(self) -> bool:
        # An application that withdraws its own enqueue is missing no job.
        return self.committed and not self.started and (self.cut_off or not self.call_undone)

    @property
    def repeated_in_database(self) -> bool:
        rows = (effect.label for effect in self.job.effects if isinstance(effect, Row))
        return any(label in self.repeated for label in rows)

    @property
    def effect_lost(self) -> bool:
        return self.committed and bool(self.missing)

    def finding(self) -> LabFinding:
        evidence = LabEvidence(
            failed_check=self.failed_check,
            difference=self.difference,
            needed=self.watch.needed,
            saw=self.saw_old,
            missing=self.missing,
            repeated=self.repeated,
            repeated_in_database=self.repeated_in_database,
            happened=tuple(+self.effects),
            raised=describe(self.error) if self.error else None,
            refused=isinstance(self.error, BrokerDown),
            read_at=self.read_at,
        )
        return Finding(
            self.kind,
            self.certainty,
            self.job.name,
            evidence,
            job_id=self.id,
            entity=self.entity,
            effect_lost=self.effect_lost,
            site=self.enqueued_at,
            opened_at=self.opened_at,
        )


class ScriptJudge:
    def __init__(self, env: Environment) -> None:
        self.records: list[Record] = []
        self.whole_run: LabFinding | None = None
        self._env, self._usual = env, Usual()
        self._first_twins: dict[tuple[object, ...], Record] = {}
        self._rows_asked_for: dict[tuple[Record, str], int] = {}
        self._written: dict[tuple[Watch, str], list[Level | None]] = {}

    def add(self, record: Record) -> None:
        first = self._first_twins.setdefault((record.job, *map(str, record.args)), record)
        record.twins, record.effects = first.twins, first.effects
        record.twins.append(record)
        self.records.append(record)
        self._look_at(record)

    def note_write(self, write: RowWrite, level: Level | None) -> None:
        if write.state == write.watch.needed:
            self._written.setdefault((write.watch, write.key), []).append(level)

    def was_written(self, record: Record) -> bool:
        return any(row in self._written for row in record.watch.rows(record.key))

    def could_be_met(self, record: Record) -> bool:
        """Whether a change was written, and each of the others was too, or held from the start."""
        return self.was_written(record) and all(
            (watch, key) in self._written or watch.holds_at_first(key)
            for watch, key in record.watch.rows(record.key)
        )

    def note_commit(self) -> None:
        for record in self.records:
            if not record.committed:
                self._look_at(record)

    def note_published(self, record: Record) -> None:
        if not record.published:
            record.published, record.published_uncommitted = True, not record.committed

    def note_read(
        self, record: Record, state: str, site: Site | None, *, late: bool, on_replica: bool
    ) -> bool:
        """`late` is whether the attempt began after the commit. Returns whether `state` is old."""
        if state == record.watch.needed:
            record.saw_needed = True
        elif not record.saw_needed and (
            on_replica
            or state in record.old_states
            or not (record.committed or self.was_written(record))
        ):
            record.stale |= late
            if record.saw_old is None:
                record.saw_old, record.read_at = state, site
            return True
        return False

    def note_sent(self, record: Record, labels: Iterable[str]) -> None:
        for label in labels:
            record.effects[label] += 1
            record.sends[label] += 1
            record.sent_again |= record.effects[label] > 1

    def count_effects(self) -> None:
        """The judge's last look at the database."""
        self.note_commit()
        asked: dict[tuple[Row, str], list[Record]] = {}
        for record in self._first_twins.values():
            for effect in record.job.effects:
                if isinstance(effect, Row):
                    key = self._env.watches.rows[effect].spell(record.args)
                    asked.setdefault((effect, key), []).append(record)
        # A row cannot be traced to its job, so n different calls for one key may leave n rows.
        for (effect, key), records in asked.items():
            states = self._env.watches.rows[effect].states(self._env.observer, key)
            for record in records:
                record.effects[effect.label] = states.count(PRESENT)
                self._rows_asked_for[record, effect.label] = len(records)

    def decide(self, usual: Usual) -> None:
        self._usual = usual
        for record in self.records:
            labels = [effect.label for effect in record.job.effects]
            record.missing = tuple(label for label in labels if not record.effects[label])
            record.repeated = tuple(
                label
                for label in labels
                if self._repeats(record, label, usual.effects.get((record.job, label), 1))
            )
            record.kind = self._kind(record)

    def most_effects(self) -> dict[tuple[DeclaredJob, str], int]:
        most: dict[tuple[DeclaredJob, str], int] = {}
        for record in self.records:
            for label, times in record.effects.items():
                most[record.job, label] = max(most.get((record.job, label), 1), times)
        return most

    @property
    def undelivered(self) -> bool:
        return any(record.undelivered for record in self.records)

    @property
    def has_explanation(self) -> bool:
        """Whether it is known already that, and why, the run did not end as a serial one."""
        return any(
            record.is_anomaly or record.effect_lost or isinstance(record.error, BrokerDown)
            for record in self.records
        )

    def note_check(self, failure: str | None) -> None:
        culprits = self._culprits() if failure else []
        for record in culprits:
            record.failed_check = failure
        if not culprits:
            kind = Kind.VIOLATION if failure else None
            self.whole_run = Finding(kind, Certainty.PROVEN, WHOLE_RUN, LabEvidence(failure))

    def note_difference(self, difference: str) -> None:
        for record in (culprits := self._culprits()):
            record.difference = difference
        if not culprits:
            evidence = LabEvidence(difference=difference)
            self.whole_run = Finding(None, Certainty.PROVEN, WHOLE_RUN, evidence)

    def findings(self) -> list[LabFinding]:
        jobs = [record.finding() for record in self.records]
        return [self.whole_run, *jobs] if self.whole_run else jobs

    def _culprits(self) -> list[Record]:
        """The run ended badly. Blame the jobs with a finding, or else those that look the part."""
        if not any(record.is_anomaly for record in self.records):
            for record in self.records:
                times = max([len(record.attempts_that_wrote), *record.sends.values()])
                suspicions = {
                    Kind.LOST: record.undelivered,
                    Kind.EARLY: record.ran_ahead,
                    Kind.DUPLICATE: record.redelivered and times > 1,
                }
                if kind := first_kind(suspicions):
                    record.kind, record.certainty = kind, Certainty.LIKELY
        return [record for record in self.records if record.is_anomaly]

    def _repeats(self, record: Record, label: str, allowed: int) -> bool:
        # Every twin that took part is to blame, so that equivalent orders get one verdict.
        if asked := self._rows_asked_for.get((record.twins[0], label)):
            return record.started and record.effects[label] > max(allowed, asked)
        return record.sends[label] > 1 or (
            label in record.sends and record.effects[label] > allowed
        )

    def _look_at(self, record: Record) -> None:
        if not record.job.changes:
            # With no row declared, the job depends on the transaction that enqueued it.
            record.committed = record.requested_in is None or record.requested_in.committed
            return
        with self._env.observer.lock:
            state = record.watch.state(self._env.observer, record.key)
        # The row can pass through the needed state on its way to a later one, as when one
        # transaction sets an order to paid and then to shipped.
        passed = state not in record.old_states and all(
            any(not level or level.committed for level in self._written.get(row, ()))
            for row in record.watch.rows(record.key)
        )
        if state == record.watch.needed or passed:
            record.committed = True
        else:
            record.old_states.add(state)

    def _kind(self, record: Record) -> Kind | None:
        level = record.requested_in
        needs_a_write = bool(record.job.changes or (level and level.transaction.has_written))
        if not record.committed:
            rolled_back = (record.call_undone and needs_a_write) or self.was_written(record)
            escaped = record.published or record.sends
            return first_kind(
                {Kind.PHANTOM: rolled_back and escaped, Kind.DUPLICATE: record.repeated}
            )
        if not record.started:
            done_by_a_twin = any(twin.started for twin in record.twins) and not record.missing
            return Kind.LOST if record.undelivered and not done_by_a_twin else None
        read_old = record.saw_old is not None or (record.read_across_commit and record.effect_lost)
        return first_kind(
            {
                Kind.STALE: record.stale,
                Kind.EARLY: read_old or (record.ran_ahead and record.effect_lost),
                Kind.DUPLICATE: record.repeated,
                Kind.LATENT: record.published_uncommitted and needs_a_write,
            }
        )
