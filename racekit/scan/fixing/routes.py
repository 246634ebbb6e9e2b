"""The ways from a transaction to an enqueue, as calls in parsed files."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from racekit.rule.project import Project
from racekit.scan.fixing.names import FUNCTIONS, names_in
from racekit.scan.fixing.sites import CallSite, Handling, spans
from racekit.scan.fixing.source import UNREADABLE, Source
from racekit.scan.results import Call, DatabaseLayer, Rule, Scan, ScanFinding, Transaction


class ComputedAlias(NamedTuple):
    code: str
    """Empty if the source does not show it."""
    file: str
    line: int


@dataclass(frozen=True)
class Layer:
    """What holds the transaction."""

    django: bool = False
    alias: str | None = None
    expires: bool = False
    """Its commit expires loaded objects, whose attributes may then be unreadable."""
    computed_alias: ComputedAlias | None = None

    @property
    def waits_for(self) -> str:
        """Equal for the layers that one commit callback can serve."""
        if not self.django:
            return "a session or a connection"
        if self.computed_alias:
            return f"the alias {self.computed_alias.code or 'that it computes'}"
        return f'the alias "{self.alias or "default"}"'


@dataclass(frozen=True)
class Step:
    """One call on the way from the transaction to the enqueue."""

    site: CallSite
    commit_line: int | None = None
    """Where this call's function commits, or holds the block that does."""
    through: str = ""
    """What stands between it and the step before, such as a signal."""
    guessed: bool = False

    @property
    def ends_in_a_rollback(self) -> bool:
        commits_itself = spans([self.site.statement], self.commit_line)
        return self.site.precedes_a_rollback and not commits_itself


@dataclass(frozen=True)
class Route:
    steps: tuple[Step, ...]
    """From the enqueue out to the transaction's owner."""
    layer: Layer
    rule: Rule = Rule.IN_TRANSACTION
    allowed: bool = False
    takes_an_id: bool = False
    """The queue lets the caller choose the job's id, as Celery does."""
    is_job: bool = True
    """False for mail or a request, whose errors are not a broker's."""

    @property
    def site(self) -> CallSite:
        return self.steps[0].site

    @property
    def plain_steps(self) -> Iterator[Step]:
        """As far as each simply calls the one before."""
        for depth, step in enumerate(self.steps):
            if depth and step.through:
                return
            yield step

    @property
    def handlers(self) -> list[tuple[CallSite, Handling]]:
        return [
            (step.site, handling)
            for depth, step in enumerate(self.steps)
            for handling in step.site.handlers(step.commit_line, distant=depth > 0 and self.is_job)
        ]

    def starting_at(self, depth: int) -> Route:
        return replace(self, steps=self.steps[depth:], takes_an_id=self.takes_an_id and not depth)


class Routes:
    """Reads a file only once a fix needs it."""

    def __init__(self, project: Project, scan: Scan) -> None:
        self._root, self._scan = project.root, scan
        self._sources: dict[str, Source | None] = {}
        self._passing: dict[tuple[str, int, int], list[ScanFinding]] = defaultdict(list)
        for finding in scan.findings:
            for call in finding.evidence.calls:
                self._passing[call.place.file, call.end_line, call.end_column].append(finding)

    def source(self, file: str) -> Source | None:
        if file not in self._sources:
            self._sources[file] = None
            with suppress(*UNREADABLE):
                self._sources[file] = Source.read(self._root / file)
        return self._sources[file]

    def site(self, file: str, end_line: int | None, end_column: int | None) -> CallSite | None:
        if (source := self.source(file)) is None:
            return None
        call = source.calls_by_end.get((end_line, end_column))
        return CallSite(source, call) if call else None

    def shown(self, file: Path) -> str:
        inside = file.is_relative_to(self._root)
        return (file.relative_to(self._root) if inside else file).as_posix()

    def of(self, finding: ScanFinding) -> Route | None:
        """None if the enqueue is not where the scan saw it."""
        evidence = finding.evidence
        commit, steps = evidence.transaction.commit, []
        for call in reversed(evidence.calls):
            if site := self._site_of(call):
                line = commit.line if commit and commit.name == call.place.name else None
                if call.through and call.place == evidence.transaction.opened_at:
                    # As in delete(), which opens and commits its own.
                    line = line or call.place.line
                steps.append(Step(site, line, call.through, call.guessed))
            elif not steps:
                return None
        layer, allowed = _layer(evidence.transaction), bool(evidence.allowed_because)
        return Route(tuple(steps), layer, evidence.rule, allowed, evidence.library == "Celery")

    def through(self, site: CallSite) -> Iterator[Route]:
        """The part of each finding's route from this site outwards."""
        key = self.shown(site.source.file), site.call.end_lineno or 0, site.call.end_col_offset or 0
        for route in filter(None, map(self.of, self._passing.get(key, ()))):
            yield from (route.starting_at(n) for n, s in enumerate(route.steps) if s.site == site)

    def callers_of(self, site: CallSite) -> Iterator[CallSite]:
        """The plain calls of the function that holds a site."""
        if not isinstance(site.function, FUNCTIONS):
            return
        around = reversed(list(site.source.ancestors(site.call)))
        name = ".".join(n.name for n in around if isinstance(n, (*FUNCTIONS, ast.ClassDef)))
        calls = self._scan.calls_to.get(f"{self.shown(site.source.file)}::{name}", ())
        yield from filter(None, (self._site_of(call) for call in calls if not call.through))

    def can_name(self, alias: ComputedAlias, site: CallSite) -> bool:
        """Whether the expression means at the site what it meant where the transaction opened."""
        source = site.source
        if not alias.code or source is not self.source(alias.file):
            return False
        calls = (call for call in source.calls_by_end.values() if call.lineno == alias.line)
        if (opener := next(calls, None)) is None:
            return False
        for name in names_in(ast.parse(alias.code)):
            home = source.scope_of(opener).home_of(name)
            if home is not site.scope.home_of(name):
                return False
            bindings = home.bindings[name] if home else ()
            if any(getattr(binding.node, "lineno", 0) > alias.line for binding in bindings):
                return False
        return True

    def _site_of(self, call: Call) -> CallSite | None:
        return self.site(call.place.file, call.end_line, call.end_column)


def _layer(transaction: Transaction) -> Layer:
    if transaction.layer is not DatabaseLayer.DJANGO:
        return Layer(expires=transaction.layer is DatabaseLayer.SESSION)
    if transaction.alias is not None:
        return Layer(django=True, alias=transaction.alias)
    place = transaction.opened_at
    file, line = (place.file, place.line) if place else ("", 0)
    return Layer(django=True, computed_alias=ComputedAlias(transaction.alias_code, file, line))
