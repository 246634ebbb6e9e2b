"""Traces written as short histories: steps split by `;`, with the worker's marked by `w`."""

from pathlib import Path

from racekit.events import Event, EventKind
from racekit.logs import Analysis, analyze

RUN_OLD = "w start; w observed pending; w finish done"
RUN_NEW = "w start; w observed paid; w effect mail; w finish done"
EARLY = f"begin; write paid; enqueue; published; {RUN_OLD}; commit; end-of-run"

_ALIASES = {"enqueue": "enqueue-requested", "db-effect": "effect"}
_JOB_EVENTS = {"enqueue-requested", "published", "start", "observed", "effect", "finish"}


def trace(history: str, process: str = "run") -> list[str]:
    lines, transactions, attempt = [], {}, 0
    for seq, step in enumerate(history.split(";"), 1):
        words = step.split()
        connection = "worker 1" if words[0] == "w" else "request"
        verb, argument, *_ = [*words[words[0] == "w" :], None]
        kind = _ALIASES.get(verb, verb)
        attempt += verb == "start"
        if verb == "begin":
            transactions[connection] = f"t{seq}"
        fields = {"transaction": None if verb == "effect" else transactions.get(connection)}
        if kind in _JOB_EVENTS:
            fields |= {"job": "receipt", "job_id": "1", "attempt": attempt or None}
        if verb in {"write", "observed", "enqueue"}:
            fields |= {"entity": "orders=1", "state": f"status={argument or 'paid'}"}
        if verb == "enqueue":
            fields["expects"] = ("mail",)
        elif kind in {"effect", "finish"}:
            fields["effect" if kind == "effect" else "outcome"] = argument
        elif verb in {"savepoint", "release", "rollback-to"}:
            fields["savepoint"] = argument
        elif verb in {"commit", "rollback", "crash"}:
            transactions.pop(connection, None)
        actor = "request" if connection == "request" else f"1#{attempt}"
        event = Event(EventKind(kind), process, seq, actor=actor, connection=connection, **fields)
        lines.append(event.to_json())
    return lines


def analyze_files(directory: Path, *contents: list[str]) -> Analysis:
    paths = [directory / f"{number}.log" for number in range(len(contents))]
    for path, lines in zip(paths, contents, strict=True):
        path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return analyze(paths)


def verdicts(analysis: Analysis) -> list[tuple[str, str, bool | None]]:
    return [(found.kind, found.certainty, found.effect_lost) for found in analysis.findings]
