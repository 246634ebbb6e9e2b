"""Traces of the shapes that other stacks and unlucky timing give. Times are in milliseconds."""

import itertools
import json

import pytest

from racekit.findings import ExitStatus
from racekit.logs import AnalysisOptions, analyze
from tests.logs.span_formats import otlp_lines

EPOCH = 1_772_366_400_000_123_000
UPDATE = "UPDATE orders SET status = 'paid' WHERE id = 7"
SELECT = "SELECT * FROM orders WHERE id = 7"
AUDIT = "INSERT INTO audits (note) VALUES ($1)"
JOB_ID = "5d1f1c0e-8a53-4a0c-9a53-0e6f3b1f7a11"
RACY = ("BEGIN", UPDATE, "enqueue", 100, "COMMIT")
SAFE = ("BEGIN", UPDATE, "COMMIT", "enqueue")
EARLY, CLEAN = ["early proven"], []


def attributes(values):
    def typed(value):
        if isinstance(value, list):
            return {"arrayValue": {"values": list(map(typed, value))}}
        return {"stringValue": value}

    return [{"key": key, "value": typed(value)} for key, value in values.items() if value]


class Traces:
    def __init__(self, folder):
        self.folder, self.spans, self.language = folder, [], "go"
        self.hosts = {"web": "one", "worker": "one"}
        self._ids = itertools.count(1)

    def span(self, kind, start, end, parent=None, values=(), service=None, **more):
        service = service or (parent["service"] if parent else "web")
        resource = {
            "service.name": service,
            "host.name": self.hosts[service],
            "telemetry.sdk.language": self.language,
        }
        span = {
            "service": service,
            "resource": {"attributes": attributes(resource)},
            "scope": {"name": "driver"},
            "traceId": parent["traceId"] if parent else f"{next(self._ids):032x}",
            "spanId": f"{next(self._ids):016x}",
            "parentSpanId": parent["spanId"] if parent else "",
            "name": "span",
            "kind": kind,
            "startTimeUnixNano": str(EPOCH + int(start * 1e6)),
            "endTimeUnixNano": str(EPOCH + int(end * 1e6)),
            "attributes": attributes(dict(values)),
            "status": {},
        } | more
        self.spans.append(span)
        return span

    def sql(self, parent, start, text, values=(), took=2, **more):
        values = {"db.system": "postgresql", "db.statement": text, **dict(values)}
        return self.span(3, start, start + took, parent, values, **more)

    def enqueue(self, parent, start, values=(), took=2):
        named = {"messaging.destination.name": "receipt", "messaging.message.id": f"j{start}"}
        return self.span(4, start, start + took, parent, named | dict(values))

    def steps(self, parent, start, steps):
        """A step takes 2 ms of its 5, and a number is a pause. Returns the last enqueue."""
        producer = None
        for step in steps:
            if step == "enqueue":
                producer = self.enqueue(parent, start)
            elif isinstance(step, str):
                self.sql(parent, start, step)
            elif isinstance(step, tuple):
                self.sql(parent, start, *step)
            start += step if isinstance(step, int) else 5
        return producer

    def request(self, *steps):
        self.server = self.span(2, 0, 300)
        return self.steps(self.server, 1, steps)

    def job(self, producer, start, *steps, link=False, values=()):
        more = {"attributes": attributes(dict(values)) or producer["attributes"]}
        if link:
            more["links"] = [{key: producer[key] for key in ("traceId", "spanId")}]
        run = self.span(5, start, start + 40, None if link else producer, (), "worker", **more)
        self.inner = self.steps(run, start + 1, steps or [SELECT])
        return run

    def verdicts(self, *others, encode=otlp_lines):
        """Each finding and each doubt. With neither, the result must be an all-clear."""
        path = self.folder / "traces.jsonl"
        path.write_text(encode(self.spans))
        self.analysis = found = analyze([path, *others], AnalysisOptions(list_undecided=True))
        said = [*(f"{f.kind} {f.certainty}" for f in found.findings), *found.undecided]
        assert (found.exit_status is ExitStatus.NOTHING_FOUND) == (not said)
        return said


@pytest.fixture
def traces(tmp_path):
    return Traces(tmp_path)


SAVED = ("BEGIN", AUDIT, "SAVEPOINT a", UPDATE, "enqueue")


@pytest.mark.parametrize(
    ("steps", "start", "expected"),
    [
        (RACY, 30, EARLY),
        (RACY, 200, ["latent proven"]),
        (SAFE, 30, CLEAN),
        ((UPDATE, "enqueue", "BEGIN", AUDIT, 100, "COMMIT"), 30, CLEAN),
        ((*SAFE, "ROLLBACK"), 30, CLEAN),
        (("BEGIN;", UPDATE, "enqueue", 100, "COMMIT;"), 30, EARLY),
        (("/* a */ START TRANSACTION", UPDATE, "enqueue", 100, "end"), 30, EARLY),
        (("BEGIN", UPDATE, "enqueue", "ROLLBACK"), 200, ["phantom proven"]),
        ((*SAVED, "ROLLBACK TO SAVEPOINT a", "COMMIT"), 200, ["phantom proven"]),
        ((*SAVED, "RELEASE SAVEPOINT a", 100, "COMMIT"), 30, EARLY),
        (("BEGIN", "COMMIT", "BEGIN", UPDATE, "enqueue"), 30, ["partial-trace"]),
        (("BEGIN", "COMMIT", UPDATE, "enqueue", 100, "COMMIT"), 30, ["partial-trace"]),
        (("BEGIN", UPDATE, "enqueue", "BEGIN", AUDIT, 100, "COMMIT"), 30, ["partial-trace"]),
        (("BEGIN", f"{UPDATE}; COMMIT; BEGIN", "enqueue", 100, "COMMIT"), 30, ["partial-trace"]),
        (("BEGIN", UPDATE, "COMMIT AND CHAIN", AUDIT, "enqueue"), 30, ["partial-trace"]),
        (("BEGIN", "SELECT pay(7)", "enqueue", 100, "COMMIT"), 30, ["no-write"]),
        ((UPDATE, "enqueue"), 30, ["no-commit-spans"]),
        # JDBC shows no BEGIN.
        ((UPDATE, "enqueue", 100, "COMMIT"), 30, ["early likely"]),
        ((UPDATE, "enqueue", "ROLLBACK"), 30, ["phantom likely"]),
        ((UPDATE, "COMMIT", "enqueue", AUDIT, 100, "COMMIT"), 30, CLEAN),
        ((UPDATE, "enqueue", AUDIT, 100, "COMMIT"), 30, ["early suspect"]),
        (("enqueue", UPDATE, 100, "COMMIT"), 30, ["before-next-write"]),
        ((AUDIT, "COMMIT", UPDATE, "enqueue"), 30, ["unfinished-transaction"]),
    ],
)
def test_a_requests_statements_decide(traces, steps, start, expected):
    traces.job(traces.request(*steps), start)
    assert traces.verdicts() == expected


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        ("SELECT * FROM orders WHERE id = 8", "latent proven"),
        ("SELECT * FROM work_orders WHERE id = 7", "latent proven"),
        ("SELECT * FROM orders WHERE id = $1", "early likely"),
        ("SELECT * FROM orders WHERE id = '?'", "early likely"),
        (f"{SELECT} FOR UPDATE", "latent proven"),
    ],
)
def test_only_a_plain_read_of_the_same_row_is_proven_early(traces, read, expected):
    traces.job(traces.request(*RACY), 30, read)
    assert traces.verdicts() == [expected]
    assert traces.analysis.findings[0].at_risk


@pytest.mark.parametrize(
    ("marks", "values", "row"),
    [
        (("$1", "$2"), {"db.postgresql.values": ["a, b", "7"]}, "order=7"),
        (("$1", "$2"), {"db.statement.parameters": '("it\'s, 8", 7)'}, "order=7"),
        (("%s", "%s"), {"db.statement.parameters": "(Json({'a': 1, 'b': 2}), Int4(7))"}, "order=7"),
        (("%(n)s", "%(pk)s"), {"db.statement.parameters": "{'pk': 7, 'n': 8}"}, "order=7"),
        (("?", "?"), {"db.query.parameter.0": "8", "db.query.parameter.1": "7"}, "order=7"),
        (("%s", "%s"), {"db.statement.parameters": "('cut short', 7"}, None),
        (("%s", "%s"), {"db.statement.parameters": "[('a', 7), ('b', 8)]"}, None),
    ],
)
def test_parameters_show_the_row(traces, marks, values, row):
    write = ("UPDATE orders SET tag = '?%s', note = {} WHERE id = {}".format(*marks), values)
    traces.job(traces.request("BEGIN", write, "enqueue", 100, "COMMIT"), 30)
    assert traces.verdicts() == (EARLY if row else ["early likely"])
    assert traces.analysis.findings[0].entity == "order=7"


@pytest.mark.parametrize("hosts", [("one", "two"), (None, None)])
def test_an_order_is_proven_only_on_one_named_host(traces, hosts):
    traces.hosts = dict(zip(traces.hosts, hosts, strict=True))
    traces.job(traces.request("BEGIN", UPDATE, "enqueue", 200, "COMMIT"), 30)
    assert traces.verdicts() == ["early likely"]


@pytest.mark.parametrize(
    ("hosts", "at_risk"), [(("a", "a"), False), (("a", "b"), True), ((None, None), True)]
)
def test_a_clock_that_may_be_ahead_clears_no_job(traces, hosts, at_risk):
    traces.hosts = dict(zip(traces.hosts, hosts, strict=True))
    traces.job(traces.request(*RACY), 150, SELECT, AUDIT)
    traces.verdicts()
    assert [one.at_risk for one in traces.analysis.findings] == [at_risk]


@pytest.mark.parametrize(("took", "expected"), [(0.4, ["coarse-times"]), (3, CLEAN)])
def test_steps_within_one_of_nodes_milliseconds(traces, took, expected):
    traces.language = "nodejs"
    traces.request("BEGIN", UPDATE)
    traces.job(traces.enqueue(traces.server, 20, took=took), 30)
    traces.sql(traces.server, 20, "COMMIT", took=0.3)
    assert traces.verdicts() == expected


def test_a_symptom_makes_a_suspect_where_times_are_too_coarse(traces):
    traces.language = "nodejs"
    traces.request("BEGIN", UPDATE)
    traces.job(traces.enqueue(traces.server, 20, took=0.4), 30)["status"] = {"code": 2}
    traces.sql(traces.server, 20, "ROLLBACK", took=0.3)
    assert traces.verdicts() == ["phantom suspect"]
    assert traces.analysis.findings[0].evidence.needs == "finer-times"


@pytest.mark.parametrize("failing", ["COMMIT", AUDIT])
def test_a_commit_after_an_error_may_be_a_rollback(traces, failing):
    traces.job(traces.request("BEGIN", UPDATE, "enqueue", AUDIT, "COMMIT"), 200)
    next(s for s in traces.spans if failing in json.dumps(s))["status"] = {"code": 2}
    assert traces.verdicts() == ["unfinished-transaction"]


@pytest.mark.parametrize(
    ("own_spans", "steps", "expected"),
    [
        (True, RACY, ["early likely"]),
        (True, SAFE, ["overlapping-transactions"]),
        (True, (UPDATE, "enqueue"), ["overlapping-transactions"]),
        (False, SAFE, ["overlapping-transactions"]),
    ],
)
def test_concurrent_transactions(traces, own_spans, steps, expected):
    traces.request()
    one, other = (
        traces.span(1, 0, 250, traces.server) if own_spans else traces.server for _ in "ab"
    )
    traces.steps(other, 0, ["BEGIN", AUDIT, 200, "COMMIT"])
    traces.job(traces.steps(one, 3, steps), 30)
    assert traces.verdicts() == expected


def test_an_orms_span_around_its_drivers_counts_once(traces):
    traces.job(traces.request(*RACY), 30)
    for outer in [span for span in traces.spans if span["kind"] == 3]:
        traces.spans.append(
            outer | {"parentSpanId": outer["spanId"], "spanId": f"f{outer['spanId'][1:]}"}
        )
    assert traces.verdicts() == EARLY


def test_a_write_to_another_database_is_not_in_the_transaction(traces):
    main, other = {"db.name": "main"}, {"db.name": "other"}
    steps = ("BEGIN", main), (UPDATE, other), "enqueue", 100, ("COMMIT", main)
    traces.job(traces.request(*steps), 30)
    assert traces.verdicts() == ["no-write"]


def test_one_hand_written_commit_does_not_vouch_for_a_python_driver(traces):
    traces.language = "python"
    traces.request("BEGIN", AUDIT, "COMMIT")
    traces.job(traces.request(UPDATE, "enqueue"), 30)
    assert traces.verdicts() == ["no-commit-spans"]


def test_one_drivers_commit_does_not_vouch_for_anothers_write(traces):
    traces.job(traces.request(0, 10, "BEGIN", AUDIT, "COMMIT", "enqueue"), 40)
    traces.sql(traces.server, 2, UPDATE, scope={"name": "another driver"})
    assert traces.verdicts() == ["no-commit-spans"]


@pytest.mark.parametrize(("call", "expected"), [(20, ["overlapping-transactions"]), (150, CLEAN)])
def test_a_transaction_may_be_open_in_the_service_that_called(traces, call, expected):
    traces.request("BEGIN", UPDATE, 100, "COMMIT")
    client = traces.span(3, call, call + 30, traces.server, {"http.method": "POST"})
    callee = traces.span(2, call + 1, call + 29, client)
    traces.job(traces.enqueue(callee, call + 2), call + 10)
    assert traces.verdicts() == expected


@pytest.mark.parametrize("name", ["db.name", "server.address", "net.peer.name"])
def test_the_same_key_in_another_database_proves_nothing(traces, name):
    write, read = (UPDATE, {name: "shard_1"}), (SELECT, {name: "shard_2"})
    traces.job(traces.request("BEGIN", write, "enqueue", 100, "COMMIT"), 30, read)
    assert traces.verdicts() == ["early likely"]


def test_preparing_a_statement_is_not_running_it(traces):
    run = traces.job(traces.request(*RACY), 100, 0)
    traces.sql(run, 101, SELECT, name="PREPARE shop")
    traces.sql(run, 130, SELECT, name="EXECUTE shop")
    assert traces.verdicts() == ["latent proven"]


@pytest.mark.parametrize(("code", "expected"), [(0, "no-commit-spans"), (2, "early suspect")])
def test_a_request_whose_sql_is_not_traced_may_have_written(traces, code, expected):
    traces.job(traces.request("enqueue"), 30)["status"] = {"code": code}
    assert traces.verdicts() == [expected]
    assert traces.analysis.maybe_hit + len(traces.analysis.undecided_jobs) == 1


def test_a_job_that_enqueues_a_job(traces):
    traces.job(traces.request(*SAFE), 30, "BEGIN", UPDATE, "enqueue", 20, "COMMIT", link=True)
    traces.job(traces.inner, 50, link=True)
    assert (traces.verdicts(), traces.analysis.jobs) == (EARLY, 2)


@pytest.mark.parametrize(
    ("count", "expected"),
    [("2", ["early proven", "latent proven"]), ("3", ["early likely", "latent likely"])],
)
def test_one_producer_of_many_jobs(traces, count, expected):
    traces.request("BEGIN", UPDATE, 100, "COMMIT")
    values = {"messaging.message.id": None, "messaging.batch.message_count": count}
    bulk = traces.enqueue(traces.server, 20, values)
    for job_id, start in ("1", 30), ("2", 200):
        traces.job(bulk, start, values={"messaging.message.id": job_id})
    assert sorted(traces.verdicts()) == expected


@pytest.mark.parametrize("link", [False, True])
@pytest.mark.parametrize(("push", "expected"), [(20.5, EARLY), (150, CLEAN)])
def test_active_job_over_sidekiq_is_one_job_that_sidekiq_publishes(traces, link, push, expected):
    traces.language = "ruby"
    traces.request("BEGIN", UPDATE, 100, "COMMIT")
    jid = "b4a577edbccf1d805744efa9"
    active = {"messaging.system": "active_job", "messaging.message.id": JOB_ID}
    outer = traces.enqueue(traces.server, 20, active)
    sidekiq = {"messaging.system": "sidekiq", "messaging.message.id": jid}
    inner = traces.enqueue(outer if expected else traces.server, push, sidekiq, took=1)
    traces.job(inner, push + 9, 0, link=link)["endTimeUnixNano"] = str(EPOCH + 250_000_000)
    backend = {"messaging.active_job.message.provider_job_id": jid}
    traces.job(outer, push + 10, link=link, values=active | backend)
    assert (traces.verdicts(), traces.analysis.jobs) == (expected, 1)


@pytest.mark.parametrize(("start", "expected"), [(200, ["maybe-deferred"]), (30, EARLY)])
def test_a_queue_that_is_a_table_may_commit_with_the_write(traces, start, expected):
    producer = traces.request(*RACY)
    traces.sql(producer, 11.5, "INSERT INTO jobs (name) VALUES ($1)", took=1)
    traces.job(producer, start)
    assert traces.verdicts() == expected


def test_a_job_that_runs_inline_is_no_race(traces):
    traces.request("BEGIN", UPDATE, 100, "COMMIT")
    run = traces.span(5, 21, 40, traces.enqueue(traces.server, 20, took=30))
    traces.sql(run, 22, SELECT)
    assert traces.verdicts() == ["ran-inline"]


def test_a_retry_is_the_same_job(traces):
    first = traces.job(traces.request(*RACY), 30)
    traces.spans[-2]["status"] = {"code": 2}
    retry = traces.enqueue(first, 60)
    retry["attributes"] = first["attributes"]
    traces.job(retry, 400, SELECT, AUDIT, link=True)
    assert (traces.verdicts(), traces.analysis.jobs) == (EARLY, 1)
    assert traces.analysis.findings[0].evidence.rescued


@pytest.mark.parametrize(
    ("kind", "change", "expected"),
    [
        (2, {"traceState": "ot=th:c"}, ["sampled-trace"]),
        (2, {"traceState": "ot=th:0"}, CLEAN),
        (2, {"parentSpanId": "ab" * 8}, CLEAN),
        (3, {"droppedAttributesCount": 1}, ["partial-trace"]),
        (3, {"parentSpanId": "ab" * 8}, ["partial-trace"]),
        (2, None, ["partial-trace"]),
        (4, None, ["no-enqueue"]),
        (5, None, ["partial-trace"]),
    ],
)
def test_a_safe_job_is_clean_only_if_its_trace_is_whole(traces, kind, change, expected):
    traces.job(traces.request(*SAFE), 30)
    span = next(span for span in traces.spans if span["kind"] == kind)
    span.update(change) if change else traces.spans.remove(span)
    assert traces.verdicts() == expected


def test_spans_that_are_each_others_parents(traces):
    producer = traces.request(*SAFE)
    traces.server["parentSpanId"] = producer["spanId"]
    traces.job(producer, 30)
    assert traces.verdicts() == ["partial-trace"]


@pytest.mark.parametrize("recorder", [False, True])
def test_a_job_in_both_traces_and_logs_counts_once(traces, tmp_path, recorder):
    traces.request(*((UPDATE,) if recorder else ("BEGIN", UPDATE, 100, "COMMIT")))
    traces.job(traces.enqueue(traces.server, 20, {"messaging.message.id": JOB_ID}), 30)
    lines = [f"[2026-03-01 12:00:00,070: INFO/MainProcess] Task receipt[{JOB_ID}] received"]
    for seq, event in enumerate(["begin", "write", "published", "rollback"] * recorder, 1):
        line = {"racekit": 1, "event": event, "process": "p", "seq": seq, "transaction": "t"}
        line["time"] = f"2026-03-01T12:00:00.0{seq}0Z"
        lines.append(json.dumps(line | ({"job_id": JOB_ID} if event == "published" else {})))
    (tmp_path / "app.log").write_text("\n".join(lines) + "\n")
    assert traces.verdicts(tmp_path / "app.log") == (["phantom proven"] if recorder else EARLY)
    assert traces.analysis.jobs == 1
    assert traces.analysis.findings[0].evidence.trace_id == traces.server["traceId"]
