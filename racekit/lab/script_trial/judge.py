"""Judges what really happened to each job of a script, from committed rows and counted effects.

The judge never reads the trace, so that it and the log checker can test each other.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from racekit.events import Site
from racekit.findings import Certainty, Finding, Kind, first_kind
from racekit.lab.faults import BrokerDown
from racekit.lab.outcomes import LabEvidence, LabFinding
from racekit.lab.scenario import PRESENT, DeclaredJob, Row, describe
from racekit.lab.setup.environment import Environment
from racekit.lab.setup.watched_rows import Dependency, RowWrite, Watch
from racekit.probes.transactions import Level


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
    sent_anything: bool = False
    effects: Counter[str] = field(default_factory=Counter)
    error: BaseException | None = None
    kind: Kind | None = None
    missing: tuple[str, ...] = ()
    repeated: tuple[str, ...] = ()

    @property
    def entity(self) -> str:
        return self.watch.entity(self.key)

    @property
    def repeated_in_database(self) -> bool:
        rows = (effect.label for effect in self.job.effects if isinstance(effect, Row))
        return any(label in self.repeated for label in rows)

    @property
    def effect_lost(self) -> bool:
        return self.committed and bool(self.missing)

    def finding(self) -> LabFinding:
        evidence = LabEvidence(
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
            Certainty.PROVEN,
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
        self._env = env
        self._written: dict[tuple[Watch, str], list[Level | None]] = {}

    def add(self, record: Record) -> None:
        self.records.append(record)
        self._look_at(record)

    def note_write(self, write: RowWrite, level: Level | None) -> None:
        if write.state == write.watch.needed:
            self._written.setdefault((write.watch, write.key), []).append(level)

    def was_written(self, record: Record) -> bool:
        return any(row in self._written for row in record.watch.rows(record.key))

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

    def decide(self) -> None:
        self.note_commit()
        for record in self.records:
            self._count_effects(record)
            record.kind = self._kind(record)

    def _look_at(self, record: Record) -> None:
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

    def _count_effects(self, record: Record) -> None:
        # Rows cannot be traced to one enqueue, so n enqueues for one key may leave n rows.
        twins = sum(r.job is record.job and r.key == record.key for r in self.records)
        for effect in record.job.effects:
            allowed = 1
            if isinstance(effect, Row):
                watch = self._env.watches.rows[effect]
                states = watch.states(self._env.observer, watch.spell(record.args))
                record.effects[effect.label], allowed = states.count(PRESENT), twins
            if record.effects[effect.label] == 0:
                record.missing += (effect.label,)
            elif record.effects[effect.label] > allowed:
                record.repeated += (effect.label,)

    def _kind(self, record: Record) -> Kind | None:
        call_undone = record.requested_in is not None and record.requested_in.undone
        if not record.committed:
            rolled_back = call_undone or self.was_written(record)
            escaped = record.published or record.sent_anything
            return first_kind(
                {Kind.PHANTOM: rolled_back and escaped, Kind.DUPLICATE: record.repeated}
            )
        if not record.started and call_undone and not record.cut_off:
            # The application withdrew its own enqueue, so no job is missing.
            return None
        read_old = record.saw_old is not None or (record.read_across_commit and record.effect_lost)
        return first_kind(
            {
                Kind.LOST: not record.started,
                Kind.STALE: record.stale,
                Kind.EARLY: read_old,
                Kind.DUPLICATE: record.repeated,
                Kind.LATENT: record.published_uncommitted,
            }
        )
