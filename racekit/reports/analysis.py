"""The result of `racekit analyze` and what to do about it: for the terminal, as JSON and as CSV."""

from __future__ import annotations

import csv
import io
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import NamedTuple

from rich.console import RenderableType
from rich.table import Table
from rich.text import Text

from racekit.events import Site
from racekit.findings import JSON_SCHEMA, Certainty, ExitStatus, Kind, Moment, rank
from racekit.logs.analysis import (
    TRACES,
    Analysis,
    Doubt,
    Example,
    FileCoverage,
    FileProblem,
    LogFinding,
    Seen,
    Signal,
    UndecidedJob,
)
from racekit.logs.files import LINE_LIMIT
from racekit.reports import trace_advice
from racekit.reports.console import console, plain, timeline
from racekit.text import count
from racekit.wording import AFTER_COMMIT, AFTER_COMMIT_EXAMPLES, KINDS, RAILS_DEFERS, AppStack

TOTALS_HEADINGS = ("job", "kind", "certainty", "jobs", "at risk", "effect missing", "rescued")
_HEDGES = {Certainty.PROVEN: "", Certainty.LIKELY: "Likely: ", Certainty.SUSPECT: "Suspected: "}
_EFFECTS = {True: " Its effect is missing.", None: " The log does not show if its effect happened."}
_UNCLEARED = " The logs do not show whether it was harmed."
_PROBLEMS = {
    FileProblem.EMPTY: "The file is empty.",
    FileProblem.BINARY: "The file is binary. Only UTF-8 text, plain or packed, can be read. "
    "Save a UTF-16 log as UTF-8.",
    FileProblem.UNRECOGNISED: "The format is unrecognised. If it is your application's own JSON "
    "Lines, logfmt or CSV, map its names with --init.",
    **trace_advice.PROBLEMS,
}

_SUSPECTS = "only symptoms, which a legitimate skip has too. Check each row."
_UNREAD = (
    "A job there would go unseen, so the result cannot be clean. To leave out a file that is no "
    "log, name the others, or give a pattern such as 'log/production*'."
)
_MOST_NAMES = 3
_LANGUAGES = {"ruby": AppStack.RAILS, "python": AppStack.PYTHON}


class _Setting(NamedTuple):
    """A line of advice, for an application of this stack whose logs do not show it yet."""

    stack: AppStack
    line: str
    unless: Sequence[Seen] = ()


_RECORD = _Setting(
    AppStack.PYTHON,
    "racekit.record()  # Python: in the settings and in the worker; it logs at INFO",
    (Seen.RECORDER,),
)
_OBSERVE = _Setting(AppStack.PYTHON, 'racekit.observe(state=f"status={row.status}")  # in the job')
_INIT = _Setting(
    AppStack.RAILS,
    "racekit init rails  # adds an initializer, which logs at INFO",
    (Seen.RECORDER,),
)
_DEBUG = _Setting(AppStack.RAILS, "config.log_level = :debug  # Rails", (Seen.SQL, Seen.RECORDER))
_WORKER_DEBUG = _Setting(
    AppStack.RAILS, "config.log_level = :debug  # Rails, in the worker", (Seen.RECORDER,)
)
_TAGS = _Setting(
    AppStack.RAILS, "config.log_tags = [:request_id]  # Rails", (Seen.REQUEST_IDS, Seen.RECORDER)
)
_SIDEKIQ_DEFERS = "Sidekiq.transactional_push!  # any Rails"
_FOR_PLAIN_SIDEKIQ = "Sidekiq.transactional_push!  # for jobs that do not use Active Job"
_PLAIN_SIDEKIQ_FIX = (
    "Sidekiq.transactional_push!  # in an initializer",
    "ActiveRecord.after_all_transactions_commit { ... }  # or this, from 7.2",
    "after_commit { SomeJob.perform_async(id) }  # or this, in the model",
)
_PLAIN_SIDEKIQ = "Sidekiq logs no enqueue without Active Job. The recorder logs each push."
_RECORDER_UNHEARD = (
    "the enqueue is not in these logs. Add the log of the process that enqueues. If it has none of "
    "the recorder's lines, see that it records too, and that its handler passes INFO."
)
_DOUBTS = {
    Doubt.NO_ENQUEUE: "the enqueue is not in these logs. Add the log of the process that enqueues.",
    Doubt.NO_WRITE: "no write for the job to depend on. Log the write with its entity and state.",
    Doubt.UNFINISHED_TRANSACTION: "no commit or rollback follows the write. Add the later lines "
    "or, if its COMMIT was cut off, look for the row.",
    Doubt.INCOMPLETE_TRACE: "the log is cut or has a gap. Add the missing files.",
    Doubt.OVERLAPPING_JOBS: "jobs for one entity overlap. Log job_id= on their lines.",
    Doubt.NO_TRANSACTIONS: "the logs do not show where transactions begin and end.",
    Doubt.NO_REQUEST_ID: "no request id tells one thread's transaction from another's.",
    Doubt.MAYBE_DEFERRED: "each was logged inside a transaction, but no job is seen to get out "
    "before its commit. That is safe if the application has one of these settings, and a race if "
    "it has neither:",
    Doubt.LATE_COMMIT_LINE: "the commit's line may have been written after the commit. Log at each "
    "enqueue whether a transaction is open.",
    Doubt.BEFORE_NEXT_WRITE: "the request's next transaction may write the job's row. Rails sends "
    "BEGIN only with the first statement, so see in the code whether the enqueue is inside it.",
    Doubt.UNKNOWN_EVENTS: "events that were not understood may be their writes or their runs. "
    "Name them in a mapping: racekit analyze --init.",
    Doubt.RATE_LIMITED: "the recorder saw them published inside a transaction, but its rate limit "
    "left them out. To name them all, raise its limit for each minute.",
    Doubt.TEST_LOG: "each went to Active Job's test adapter, where no worker races it and the test "
    "may roll everything back. The recorder sees through both.",
}
# The settings that would settle a doubt, each with the stack that it is for.
_SETTINGS = {
    Doubt.NO_ENQUEUE: [_INIT, _DEBUG, _RECORD],
    Doubt.NO_WRITE: [_INIT, _DEBUG, _RECORD],
    Doubt.OVERLAPPING_JOBS: [_RECORD],
    Doubt.NO_TRANSACTIONS: [_INIT, _DEBUG, _RECORD],
    Doubt.NO_REQUEST_ID: [_INIT, _TAGS, _RECORD],
    Doubt.MAYBE_DEFERRED: [
        _Setting(AppStack.RAILS, RAILS_DEFERS),
        _Setting(AppStack.RAILS, _SIDEKIQ_DEFERS),
    ],
    Doubt.TEST_LOG: [_INIT],
    Doubt.BEFORE_NEXT_WRITE: [_INIT],
    Doubt.LATE_COMMIT_LINE: [_INIT, _DEBUG, _RECORD],
}
_SIGNALS = {
    Signal.WORKER_LOG: "these logs do not show the job run. Add the worker's log.",
    Signal.TIMESTAMPS: "its lines cannot be put before or after the commit. Add a time to each.",
    Signal.TRANSACTIONS: _DOUBTS[Doubt.NO_TRANSACTIONS],
    Signal.ENQUEUE: _DOUBTS[Doubt.NO_ENQUEUE],
    Signal.CALL_SITE: "the enqueue comes before a write of the job's row. Rails sends BEGIN only "
    "with the first statement, so see in the code whether the job needs that write.",
    Signal.READS: "the logs do not show what the job read. Log its SQL, or the state that it saw.",
    Signal.STATE_SEEN: "the times do not show whether the job's read or the commit came first. "
    "Log the state that the job saw, or check the row.",
}
_SIGNAL_SETTINGS = {
    Signal.TRANSACTIONS: [_INIT, _DEBUG, _TAGS, _RECORD],
    Signal.ENQUEUE: [_INIT, _DEBUG, _TAGS, _RECORD],
    Signal.READS: [_INIT, _WORKER_DEBUG, _RECORD, _OBSERVE],
    Signal.STATE_SEEN: [_INIT, _RECORD, _OBSERVE],
}

# What every version's CSV begins with.
_HEADER = "job,job_id,entity,kind,certainty,effect_lost,rescued,time,evidence"
_COLUMNS = (*_HEADER.split(","), "at_risk", "needs", "trace_id")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_TRUTHS = {True: "true", False: "false", None: ""}


class Remark(NamedTuple):
    """A sentence behind a label, and the lines of code that it introduces."""

    label: str
    sentence: str
    code: Sequence[str] = ()
    style: str = "yellow"


def show(analysis: Analysis, csv: Path | None = None) -> None:
    terminal = console()
    for part in _parts(analysis, csv):
        terminal.print(part)
    # Unwrapped, so that a long path stays in one piece.
    for file in analysis.files:
        terminal.print(coverage(file), soft_wrap=True)


def show_notices(analysis: Analysis) -> None:
    """Print the notices on standard error, where standard output carries JSON or CSV."""
    errors = console(stderr=True)
    for notice in analysis.notices:
        errors.print(plain(notice), soft_wrap=True)
    for file in analysis.files:
        if file.problem or file.lines_cut:
            errors.print(coverage(file), soft_wrap=True)


def _parts(analysis: Analysis, csv: Path | None) -> Iterator[RenderableType]:
    yield headline(analysis)
    if analysis.filtered_out:
        yield f"The filters leave out {count(analysis.filtered_out, 'finding')}."
    if analysis.findings:
        yield from ("", _totals_table(analysis.findings))
    for example in analysis.examples:
        yield from _example(example, [file.file for file in analysis.files])
    for label, sentence, code, style in remarks(analysis):
        yield from ("", Text.assemble((f"{label}: ", style), plain(sentence)))
        yield from (plain(f"    {line}", "cyan") for line in code)
    if csv:
        written = count(len(analysis.findings), "finding")
        if analysis.undecided_jobs:
            written += f" and {count(len(analysis.undecided_jobs), 'undecided job')} at risk"
        yield from ("", plain(f"Wrote {written} to {csv}."))
    elif len(analysis.findings) > len(analysis.examples) or analysis.undecided:
        yield from ("", "To list every affected job and entity, add --csv FILE.")
    yield ""


def remarks(analysis: Analysis) -> Iterator[Remark]:
    yield from fixes(analysis, [example.finding.kind for example in analysis.examples])
    yield from open_questions(analysis)


def _has_only_traces(analysis: Analysis) -> bool:
    return {name for file in analysis.files for name in file.formats} == {TRACES}


def _uses_plain_sidekiq(analysis: Analysis) -> bool:
    in_formats = any("Sidekiq" in file.formats for file in analysis.files)
    recorded = {Seen.RAILS_RECORDER, Seen.SIDEKIQ_IDS} <= analysis.seen
    return (in_formats or recorded) and Seen.ACTIVE_JOB not in analysis.seen


def fixes(analysis: Analysis, kinds: Iterable[Kind | None]) -> Iterator[Remark]:
    examples: dict[AppStack, Sequence[str]] = dict(AFTER_COMMIT_EXAMPLES)
    if _uses_plain_sidekiq(analysis):
        examples[AppStack.RAILS] = _PLAIN_SIDEKIQ_FIX
    elif {Seen.RAILS_RECORDER, Seen.SIDEKIQ_IDS} <= analysis.seen:
        examples[AppStack.RAILS] = [*examples[AppStack.RAILS], _FOR_PLAIN_SIDEKIQ]
    code = [line for stack in _stacks_of(analysis) for line in examples[stack]]
    for fix in dict.fromkeys(KINDS[kind].fix for kind in kinds):
        yield Remark("Fix", fix, code if fix == AFTER_COMMIT else (), style="bold")


def open_questions(analysis: Analysis) -> Iterator[Remark]:
    """What the logs left open, and what would settle it."""
    stacks, plain_sidekiq = _stacks_of(analysis), _uses_plain_sidekiq(analysis)
    of_traces = dict(trace_advice.SENTENCES)
    if _has_only_traces(analysis):
        of_traces.update(trace_advice.IN_PLACE_OF_LOGS)

    def missing(settings: Iterable[_Setting]) -> list[str]:
        return [
            line
            for stack, line, unless in settings
            if stack in stacks and analysis.seen.isdisjoint(unless)
        ]

    def advice(label: str, reason: Doubt | Signal) -> Remark:
        if sentence := of_traces.get(reason):
            return Remark(label, sentence, trace_advice.settings(reason, analysis.languages))
        if isinstance(reason, Signal):
            sentence, settings = _SIGNALS[reason], _SIGNAL_SETTINGS.get(reason, ())
        else:
            sentence, settings = _DOUBTS[reason], _SETTINGS.get(reason, ())
        if sentence == _DOUBTS[Doubt.NO_ENQUEUE]:
            if Seen.RECORDER in analysis.seen:
                sentence = _RECORDER_UNHEARD
            elif plain_sidekiq:
                sentence = _PLAIN_SIDEKIQ
        return Remark(label, sentence, missing(settings))

    if suspects := sum(one.certainty is Certainty.SUSPECT for one in analysis.findings):
        yield Remark(count(suspects, "suspect"), _SUSPECTS)
    needed = Counter(one.evidence.needs for one in analysis.findings)
    for signal in filter(needed.get, Signal):
        label = f"To settle {count(needed[signal], 'job')}"
        yield advice(label, signal)
    for doubt, jobs in analysis.undecided.items():
        yield advice(f"{count(jobs, 'job')} undecided", doubt)
    if unread := [file.file for file in analysis.files if file.problem]:
        listed = ", ".join(unread[:_MOST_NAMES]) + (" and others" if unread[_MOST_NAMES:] else "")
        yield Remark(f"{count(len(unread), 'file')} not read", f"{listed}. {_UNREAD}")
    for notice in analysis.notices:
        yield Remark("Note", notice)


def headline(analysis: Analysis) -> Text:
    jobs = count(analysis.jobs, "job")
    if analysis.exit_status is ExitStatus.FOUND:
        found = f"{count(len(analysis.findings), 'finding')} in {jobs}"
        return plain(f"{found}: {_toll(analysis)}.", "bold red")
    if analysis.exit_status is ExitStatus.NOTHING_FOUND:
        among = " that the filters keep" if analysis.filtered_out else ""
        return plain(f"Nothing found{among} in {jobs}.", "bold green")
    if analysis.findings:
        seen = f"{count(len(analysis.findings), 'suspect')} in {jobs}: {_toll(analysis)}"
    elif not analysis.jobs:
        seen = "no jobs seen"
    elif not analysis.selection_matches:
        seen = f"the filters match none of {jobs}"
    elif analysis.undecided:
        seen = f"no finding in {jobs}, but not all could be judged: {_toll(analysis)}"
    elif analysis.blind:
        seen = f"no finding in {jobs}, but the recorder had a blind spot"
    else:
        seen = f"no finding in {jobs}, but not every file was understood"
    return plain(f"Inconclusive: {seen}.", "bold yellow")


def _toll(analysis: Analysis) -> str:
    undecided = sum(analysis.undecided.values())
    parts = [f"{analysis.hit:,} hit for certain" if analysis.hit else "none hit for certain"]
    if analysis.maybe_hit:
        parts.append(f"{analysis.maybe_hit:,} may have been")
    if undecided:
        parts.append(f"{undecided:,} undecided")
    return ", ".join(parts)


def totals(findings: Sequence[LogFinding]) -> Iterator[tuple[str, ...]]:
    groups: dict[tuple[str, Kind | None, Certainty], list[LogFinding]] = {}
    for finding in findings:
        groups.setdefault((finding.job, finding.kind, finding.certainty), []).append(finding)
    by_job = Counter(finding.job for finding in findings)
    for group in sorted(groups, key=lambda g: (-by_job[g[0]], g[0], rank(g[1]), rank(g[2]))):
        found = groups[group]
        effects = Counter(one.effect_lost for one in found)
        rescued = sum(one.evidence.rescued for one in found)
        yield (
            *map(str, group),
            f"{len(found):,}",
            f"{sum(one.at_risk for one in found):,}",
            _losses(effects[True], effects[None], len(found)),
            "unknown" if effects[None] == len(found) else f"{rescued:,}",
        )


def _losses(lost: int, unknown: int, jobs: int) -> str:
    if not unknown:
        return f"{lost:,}"
    if unknown == jobs:
        return "unknown"
    return f"{lost:,} to {lost + unknown:,}" if lost else f"up to {unknown:,}"


def _totals_table(findings: Sequence[LogFinding]) -> Table:
    table = Table(box=None, pad_edge=False, header_style="bold")
    job, kind, certainty, *numbers = TOTALS_HEADINGS
    table.add_column(job, overflow="fold")
    for heading in (kind, certainty):
        table.add_column(heading, no_wrap=True)
    for heading in numbers:
        table.add_column(heading, justify="right", no_wrap=True)
    for row in totals(findings):
        table.add_row(*map(plain, row))
    return table


def _example(example: Example, files: list[str]) -> Iterator[RenderableType]:
    finding = example.finding
    style = "bold red" if finding.certainty is Certainty.PROVEN else "bold yellow"
    yield from ("", plain(title(finding), style))
    if known := details(finding):
        yield plain(known, "dim")
    yield timeline(with_short_sites(example.moments, files), show_sites=True)
    yield plain(meaning(finding))


def title(finding: LogFinding) -> str:
    entity = f" for {finding.entity}" if finding.entity else ""
    return f"{finding.kind} ({finding.certainty}): {finding.job}{entity}"


def details(finding: LogFinding) -> str:
    time = f"at {finding.evidence.time:%Y-%m-%d %H:%M:%S} UTC" if finding.evidence.time else None
    trace = finding.evidence.trace_id and f"in trace {finding.evidence.trace_id}"
    return " ".join(filter(None, (finding.job_id and f"job {finding.job_id}", time, trace)))


def meaning(finding: LogFinding) -> str:
    effect = _EFFECTS.get(finding.effect_lost, "")
    if finding.evidence.rescued:
        effect = (
            " A retry rescued it."
            if finding.certainty is not Certainty.SUSPECT
            else " A retry succeeded."
        )
    what = KINDS[finding.kind].meaning
    if finding.kind is Kind.LATENT and finding.at_risk:
        what = "The job was published before the commit."
        effect = effect if finding.effect_lost else _UNCLEARED
    return _HEDGES[finding.certainty] + what + effect


def short_names(files: list[str]) -> dict[str, str]:
    """Each file's name without its folders, unless two files would then have the same name."""
    names = {file: Path(file).name for file in files}
    return names if len(set(names.values())) == len(names) else {file: file for file in files}


def with_short_sites(moments: Sequence[Moment], files: list[str]) -> list[Moment]:
    names = short_names(files)
    return [
        replace(one, site=one.site and Site(names[one.site.file], one.site.line)) for one in moments
    ]


def coverage(file: FileCoverage) -> Text:
    formats = f" ({', '.join(file.formats)})" if file.formats else ""
    share = f"{file.lines_understood:,} of {count(file.lines, 'line')}"
    text = f"{file.file}: {share} understood{formats}."
    if file.lines_cut:
        text += f" {count(file.lines_cut, 'line')} of over {LINE_LIMIT:,} characters cut short."
    if file.problem:
        return plain(f"{text} {_PROBLEMS[file.problem]}", "yellow")
    return plain(f"{text} Same as {file.same_as}; counted once." if file.same_as else text)


def _stacks_of(analysis: Analysis) -> list[AppStack]:
    """The stacks that the formats of the logs point to, or all of them if none does."""
    if _has_only_traces(analysis):
        return [stack for language, stack in _LANGUAGES.items() if language in analysis.languages]
    formats = " ".join(name for file in analysis.files for name in file.formats).lower()
    words = formats.replace("-", " ").replace("_", " ").split()
    if Seen.RAILS_RECORDER in analysis.seen:
        words.append("rails")
    if set(AppStack.RAILS.value) & set(words):
        # A Ruby application can write the recorder's lines too.
        words = [word for word in words if word != "racekit"]
    return [stack for stack in AppStack if set(stack.value) & set(words)] or list(AppStack)


def finding_as_json(finding: LogFinding) -> dict[str, object]:
    return finding.as_json() | {
        "at_risk": finding.at_risk,
        "needs": finding.evidence.needs,
        "trace_id": finding.evidence.trace_id,
        "rescued": finding.evidence.rescued,
        "time": finding.evidence.time and finding.evidence.time.isoformat(),
        "evidence": [line.as_json() for line in finding.evidence.lines],
    }


def as_json(analysis: Analysis) -> dict[str, object]:
    return {
        "schema": JSON_SCHEMA,
        "summary": {
            "lines": analysis.lines,
            "lines_understood": analysis.lines_understood,
            "jobs": analysis.jobs,
            "hit": analysis.hit,
            "maybe_hit": analysis.maybe_hit,
            "undecided": analysis.undecided,
            "filtered_out": analysis.filtered_out,
            "inconclusive": analysis.exit_status is ExitStatus.INCONCLUSIVE,
        },
        "notices": analysis.notices,
        "files": [asdict(file) for file in analysis.files],
        "findings": [finding_as_json(finding) for finding in analysis.findings],
        "undecided_jobs": [
            {
                "job": one.job,
                "job_id": one.job_id,
                "entity": one.entity,
                "at_risk": True,
                "needs": one.doubt,
                "time": one.time and one.time.isoformat(),
                "trace_id": one.trace_id,
                "evidence": [one.line.as_json()],
            }
            for one in analysis.undecided_jobs
        ],
    }


def as_csv(findings: Sequence[LogFinding], undecided: Sequence[UndecidedJob] = ()) -> str:
    table = io.StringIO()
    csv.writer(table).writerows([_COLUMNS, *map(_row, findings), *map(_open_row, undecided)])
    return table.getvalue()


def is_export(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(len(_HEADER)) == _HEADER.encode()
    except OSError:
        return False


def _row(finding: LogFinding) -> tuple[str, ...]:
    return (
        _inert(finding.job),
        _inert(finding.job_id or ""),
        _inert(finding.entity or ""),
        str(finding.kind),
        finding.certainty,
        _TRUTHS[finding.effect_lost],
        _TRUTHS[finding.evidence.rescued],
        finding.evidence.time.isoformat() if finding.evidence.time else "",
        _inert(" ".join(map(str, finding.evidence.lines))),
        _TRUTHS[finding.at_risk],
        finding.evidence.needs or "",
        _inert(finding.evidence.trace_id or ""),
    )


def _open_row(job: UndecidedJob) -> tuple[str, ...]:
    names = (_inert(name or "") for name in (job.job, job.job_id, job.entity))
    time = job.time.isoformat() if job.time else ""
    risk = _TRUTHS[True], job.doubt, _inert(job.trace_id or "")
    return *names, "undecided", "", "", "", time, _inert(str(job.line)), *risk


def _inert(text: str) -> str:
    """A spreadsheet takes a cell that begins with an apostrophe as text."""
    return f"'{text}" if text.lstrip(" ").startswith(_FORMULA_STARTS) else text
