"""What to do about the result of `racekit analyze`: the fixes, and what to log next."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from racekit.findings import Certainty, Kind
from racekit.logs.analysis import (
    TRACES,
    Analysis,
    Doubt,
    Seen,
    Signal,
)
from racekit.reports import trace_advice
from racekit.text import count
from racekit.wording import AFTER_COMMIT, AFTER_COMMIT_EXAMPLES, KINDS, RAILS_DEFERS, AppStack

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


class Remark(NamedTuple):
    """A sentence behind a label, and the lines of code that it introduces."""

    label: str
    sentence: str
    code: Sequence[str] = ()
    style: str = "yellow"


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
