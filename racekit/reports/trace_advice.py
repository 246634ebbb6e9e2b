"""What OpenTelemetry traces left open, and what would settle it."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from racekit.logs.analysis import Doubt, FileProblem, Signal

_AS_JSON = "Export OTLP JSON, as the Collector's file exporter does with `format: json`."
PROBLEMS = {
    FileProblem.PROTOBUF: f"It holds traces in protobuf, which racekit does not read. {_AS_JSON}",
    FileProblem.PRINTED_SPANS: "It holds spans as a console exporter or the Collector's debug "
    f"exporter prints them, and of those only Python's is read. {_AS_JSON}",
    FileProblem.TRACE_SEARCH: "It holds the results of a search in Tempo, which leave out most "
    "spans. Download each trace by its id, from /api/traces/ID.",
    FileProblem.ZIPKIN: f"It holds traces in Zipkin's format, which is not read. {_AS_JSON}",
    FileProblem.BROKEN_SPANS: "Some of its spans are cut short, damaged, or not laid out as in "
    "OTLP's or Jaeger's JSON, and were left out. Export it again, and do not edit it.",
}

_MISSING = "spans are missing. Add the traces of every service and of the minutes around."
_ONE_TICK = (
    "the enqueue and a BEGIN, COMMIT or ROLLBACK began within one tick of the clock, which in Node "
    "is a millisecond. See in the code which comes first."
)
SENTENCES: Mapping[Doubt | Signal, str] = {
    Doubt.NO_COMMIT_SPANS: "nothing points to a race, but with no spans for BEGIN and COMMIT, an "
    "enqueue inside a transaction looks like one after it.",
    Doubt.PARTIAL_TRACE: _MISSING,
    Doubt.SAMPLED_TRACE: "each was safe, but its trace is marked as one of a sample, which says "
    "nothing of the rest. To confirm a fix, trace every request for a while.",
    Doubt.OVERLAPPING_TRANSACTIONS: "a transaction was open elsewhere in the trace, and no span "
    "names its connection. See in the code whether the job needs what that transaction writes.",
    Doubt.COARSE_TIMES: _ONE_TICK,
    Doubt.RAN_INLINE: "each ran within the call that enqueued it, as in an eager test mode. Give "
    "the traces of an application with real workers.",
    Signal.COMMIT_SPANS: "these traces have no spans for BEGIN and COMMIT, so only symptoms show, "
    "and not whether the enqueue was inside a transaction.",
    Signal.FINER_TIMES: _ONE_TICK,
    Signal.ALL_SPANS: _MISSING,
    Signal.PARAMETERS: "the job read a table that its request wrote, but the spans do not show "
    "that it was the same row. Capture the statements' parameters, or check the row.",
    Signal.ONE_CLOCK: "the spans do not show that the request and the job share a clock. On one "
    "host, set host.name in OTEL_RESOURCE_ATTRIBUTES. Grafana's download merges a service's "
    "hosts, so use Tempo's API. Otherwise check the row.",
}
IN_PLACE_OF_LOGS: Mapping[Doubt | Signal, str] = {
    Doubt.NO_ENQUEUE: "no one producer span is the parent or the link of its consumer. Add the "
    "traces of the service that enqueues.",
    Doubt.NO_WRITE: "each was enqueued inside a transaction whose spans show no write. That is "
    "safe if it only reads, so see in the code whether it does.",
    Doubt.UNFINISHED_TRANSACTION: "the spans do not show whether its request's write committed. "
    "Add the later spans, or look for the row.",
    Doubt.MAYBE_DEFERRED: "each was enqueued inside a transaction, but no job is seen to get out "
    "before its commit. That is safe if the queue waits for the commit, or is a table on the same "
    "connection.",
    Doubt.BEFORE_NEXT_WRITE: "a write that the job may need follows the enqueue, and no "
    "span shows when its transaction began. See in the code whether the enqueue is inside it.",
    Signal.WORKER_LOG: "these traces do not show the job run. Add the worker's traces.",
    Signal.READS: "the spans do not show what the job read. Instrument the worker's database "
    "driver, or check the row.",
    Signal.STATE_SEEN: "the spans do not show whether the job's read or the commit came first. "
    "Check the row.",
}
"""For reasons that logs have too, where all the input is traces."""

_FOR_COMMITS = {
    "python": "racekit.record()  # Python: in the settings and in the worker; then add their logs",
    "ruby": "racekit init rails  # Rails; then add its logs",
    "java": "-Dotel.instrumentation.jdbc.experimental.transaction.enabled=true  # Java",
    "go": "otelpgx.NewTracer()  // Go: or otelsql, and pass the request's context to BeginTx",
    "dotnet": 'span?.SetTag("db.query.text", "BEGIN");  // .NET: own span; COMMIT and ROLLBACK too',
    "nodejs": "new PgInstrumentation()  // Node: from @opentelemetry/instrumentation-pg",
}
_FOR_PARAMETERS = {
    "python": "AsyncPGInstrumentor(capture_parameters=True).instrument()  # Python",
    "ruby": _FOR_COMMITS["ruby"],
    "java": "-Dotel.instrumentation.jdbc.experimental.capture-query-parameters=true  # Java",
    "go": "otelpgx.NewTracer(otelpgx.WithIncludeQueryParameters())  // Go with pgx",
    "nodejs": "new PgInstrumentation({ enhancedDatabaseReporting: true })  // Node",
}
_SETTINGS: Mapping[Doubt | Signal, Mapping[str, str]] = {
    Doubt.NO_COMMIT_SPANS: _FOR_COMMITS,
    Signal.COMMIT_SPANS: _FOR_COMMITS,
    Signal.PARAMETERS: _FOR_PARAMETERS,
}


def settings(reason: Doubt | Signal, languages: Collection[str]) -> list[str]:
    """The lines for these languages, or for all if the spans name none."""
    lines = _SETTINGS.get(reason, {})
    return [line for language, line in lines.items() if language in languages or not languages]
