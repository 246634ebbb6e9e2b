"""Spans named and nested as particular instrumentations and download buttons leave them."""

import pytest
from typer.testing import CliRunner

from racekit.cli.commands import app
from tests.logs.span_formats import grafana, jaeger_api, otlp_indented, otlp_lines, python_console
from tests.logs.test_trace_shapes import (
    AUDIT,
    CLEAN,
    EARLY,
    JOB_ID,
    RACY,
    SAFE,
    SELECT,
    UPDATE,
    Traces,
    attributes,
)

LIKELY = ["early likely"]
POSTGRES = {"db.system": "postgresql"}
RAILS_UPDATE = 'UPDATE "orders" SET "status" = $? WHERE "orders"."id" = $?'
RAILS_SELECT = 'SELECT "orders".* FROM "orders" WHERE "orders"."id" = $? LIMIT $?'


@pytest.fixture
def traces(tmp_path):
    return Traces(tmp_path)


def raises(span, error):
    span["events"] = [{"name": "exception", "attributes": attributes(error)}]
    span["status"] = {"code": 2}


@pytest.mark.parametrize(("encode", "expected"), [(otlp_lines, EARLY), (grafana, LIKELY)])
def test_grafana_keeps_one_host_for_each_service(traces, encode, expected):
    traces.job(traces.request(*RACY), 30)
    for span in traces.spans:
        span["resource"] = traces.server["resource"]
    assert traces.verdicts(encode=encode) == expected


def test_grafana_keeps_the_hosts_of_two_services(traces):
    traces.job(traces.request(*RACY), 30)
    assert traces.verdicts(encode=grafana) == EARLY


def test_a_job_that_starts_before_its_enqueue_is_on_another_clock(traces):
    traces.job(traces.request(*RACY), 5)
    assert "early proven" not in traces.verdicts()


@pytest.mark.parametrize("encode", [grafana, jaeger_api])
@pytest.mark.parametrize(
    ("steps", "kept", "expected"),
    [
        (RACY, "web", "latent likely"),
        (SAFE, "web", "partial-trace"),
        (RACY, "worker", "no-enqueue"),
    ],
)
def test_one_of_two_linked_traces(traces, encode, steps, kept, expected):
    traces.job(traces.request(*steps), 30, link=True)
    traces.spans = [span for span in traces.spans if span["service"] == kept]
    assert traces.verdicts(encode=encode) == [expected]


@pytest.mark.parametrize("form", ["{}", "{} ?", "? {}"])
def test_rubys_obfuscation_turns_numbers_and_comments_into_marks(traces, form):
    traces.language = "ruby"
    begin, write, commit, read = map(form.format, ("BEGIN", RAILS_UPDATE, "COMMIT", RAILS_SELECT))
    traces.job(traces.request(begin, write, "enqueue", 100, commit), 30, read, link=True)
    assert traces.verdicts() == LIKELY


@pytest.mark.parametrize(
    ("block", "steps", "expected"),
    [
        ((0, 200), ("enqueue", "BEGIN", UPDATE, 100, "COMMIT"), LIKELY),
        ((5, 200), ("enqueue", "BEGIN", UPDATE, 100, "COMMIT"), ["before-next-write"]),
        # Callbacks after the commit run within the block's span.
        ((0, 200), SAFE, CLEAN),
        ((0, 200), (*SAFE, "BEGIN", AUDIT, 100, "COMMIT"), CLEAN),
    ],
)
def test_active_records_span_shows_when_a_lazy_transaction_began(traces, block, steps, expected):
    traces.language = "ruby"
    traces.job(traces.request(*steps), 30, link=True)
    traces.span(1, *block, traces.server, name="ActiveRecord.transaction")
    assert traces.verdicts() == expected


@pytest.mark.parametrize(
    ("database", "start", "expected"), [("shop", 200, ["maybe-deferred"]), ("queue", 40, LIKELY)]
)
def test_solid_queue(traces, database, start, expected):
    traces.language = "ruby"
    shop = {"db.name": "shop"}
    traces.request(("BEGIN", shop), (UPDATE, shop), 100, ("COMMIT", shop))
    named = {"messaging.system": "active_job", "messaging.message.id": JOB_ID}
    producer = traces.enqueue(traces.server, 15, named, took=20)
    steps = ["INSERT INTO solid_queue_jobs (queue_name) VALUES ($?)"]
    steps = steps if database == "shop" else ["BEGIN", *steps, "COMMIT"]
    traces.steps(producer, 16, [(step, {"db.name": database}) for step in steps])
    traces.job(producer, start, link=True)
    assert traces.verdicts() == expected


@pytest.mark.parametrize(
    ("start", "job", "at_risk"), [(30, SELECT, 1), (400, SELECT, 0), (30, 0, 1)]
)
def test_hibernate_writes_only_as_it_commits(traces, start, job, at_risk):
    traces.language = "java"
    traces.job(traces.request(SELECT, "enqueue", 100, UPDATE, "COMMIT"), start, job)
    assert traces.verdicts() == ["before-next-write"]
    assert len(traces.analysis.undecided_jobs) == at_risk


@pytest.mark.parametrize(
    "write",
    [
        "{call pay(?)}",
        "{ ? = call pay(?) }",
        "EXEC pay ?",
        "UPSERT INTO orders (id) VALUES (?)",
        ("SQL not obfuscated, query exceeds 2000 characters", {"db.operation": "UPDATE"}),
    ],
)
def test_a_write_need_not_look_like_one(traces, write):
    traces.job(traces.request(write, "enqueue", 100, "COMMIT"), 200)
    assert traces.verdicts() == ["latent likely"]


def test_a_text_may_write_several_tables(traces):
    traces.job(traces.request("BEGIN", f"{AUDIT};\n{UPDATE};", "enqueue", 100, "COMMIT"), 30)
    assert traces.verdicts() == EARLY


def test_one_message_for_two_services(traces):
    traces.hosts["mailer"] = "one"
    producer = traces.request(*RACY)
    traces.job(producer, 20, "SELECT * FROM prices", AUDIT)
    traces.sql(traces.span(5, 25, 50, producer, service="mailer"), 30, SELECT)
    assert traces.verdicts() == EARLY


@pytest.mark.parametrize("system", [{}, POSTGRES])
@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(("enqueue", "expected"), [(20, EARLY), (120, CLEAN)])
def test_otelsql(traces, system, nested, enqueue, expected):
    def call(parent, start, name, text=None):
        return traces.span(3, start, start + 1, parent, system | {"db.statement": text}, name=name)

    traces.request()
    begin = call(traces.server, 1, "sql.conn.begin_tx")
    # MySQL's driver declines a statement with parameters, and it is then prepared.
    skipped = call(traces.server, 3, "sql.conn.exec", UPDATE)
    raises(skipped, {"exception.message": "driver: skip fast-path; continue as if unimplemented"})
    call(traces.server, 5, "sql.conn.prepare", UPDATE)
    call(traces.server, 7, "sql.stmt.exec", UPDATE)
    call(begin if nested else traces.server, 100, "sql.tx.commit")
    run = traces.job(traces.enqueue(traces.server, enqueue), enqueue + 10, 0)
    query = call(run, enqueue + 11, "sql.conn.query", SELECT)
    call(query if nested else run, enqueue + 13, "sql.rows")
    assert traces.verdicts() == expected


@pytest.mark.parametrize(("begin", "expected"), [(0.5, ["partial-trace"]), (-9, CLEAN)])
def test_a_begin_with_no_context_is_a_trace_by_itself(traces, begin, expected):
    traces.request("BEGIN", AUDIT, "COMMIT", "enqueue")
    traces.job(traces.spans[-1], 30)
    traces.job(traces.request(2, UPDATE, "enqueue"), 30)
    traces.span(3, begin, begin + 1, name="sql.conn.begin_tx")
    assert traces.verdicts() == expected


def test_sql_servers_brackets_quote_a_table(traces):
    write = "SET NOCOUNT ON;\nUPDATE [dbo].[Orders] SET [Status] = @p0 WHERE [Id] = @p1;"
    read = "SELECT [o].[Id] FROM [dbo].[Orders] AS [o] WHERE [o].[Id] = @id"
    traces.job(traces.request("BEGIN TRANSACTION", write, "enqueue", 100, "COMMIT"), 30, read)
    assert traces.verdicts() == LIKELY


def test_otelpgx_shows_the_row(traces):
    write = "-- name: Pay :exec\nUPDATE orders SET status = $1 WHERE id = $2\n"
    values = {"pgx.query.parameters": ["paid", "7"]}
    traces.job(traces.request("begin", (write, values), "enqueue", 100, "commit"), 30)
    assert traces.verdicts() == EARLY


@pytest.mark.parametrize(
    "name", ["pg-pool.connect", "pool.acquire", "prisma:engine:connection", "CONNECT shop"]
)
def test_a_write_that_takes_a_connection_may_be_outside_the_transaction(traces, name):
    traces.job(traces.request("BEGIN", UPDATE, "enqueue", "ROLLBACK"), 200)
    traces.span(3, 4, 5, traces.server, POSTGRES, name=name)
    assert traces.verdicts() == ["phantom likely"]


@pytest.mark.parametrize("commit", ["COMMIT", '-- Implicit "COMMIT" query via underlying driver'])
@pytest.mark.parametrize(("begin", "expected"), [(0.2, EARLY), (15, CLEAN)])
@pytest.mark.parametrize("driver", [False, True])
def test_prisma_has_a_span_in_place_of_begin(traces, commit, begin, expected, driver):
    traces.language = "nodejs"
    traces.job(traces.request(2, UPDATE, "enqueue", 10, AUDIT, 100, commit), 30)
    start = traces.span(1, begin, begin + 2, traces.server, name="prisma:client:start_transaction")
    if driver:
        traces.sql(start, begin, "BEGIN")
    assert traces.verdicts() == expected


def test_typeorms_own_spans_hide_the_write(traces):
    save = ('{"targetOrEntity":"Order"}', {"db.operation.name": "save"})
    traces.job(traces.request("START TRANSACTION", save, "enqueue", 100, "COMMIT"), 30)
    assert traces.verdicts() == ["no-write"]


@pytest.mark.parametrize(
    ("fails", "expected"), [(True, "early suspect"), (False, "no-commit-spans")]
)
def test_masstransit_processes_a_message_within_its_receipt(traces, fails, expected):
    traces.language = "dotnet"
    producer = traces.request('UPDATE "Orders" SET "Status" = @p0\nWHERE "Id" = @p1;', "enqueue")
    receipt = traces.span(5, 30, 80, producer, {"messaging.operation": "receive"}, "worker")
    run = traces.job(receipt, 31, 'SELECT o."Id"\nFROM "Orders" AS o\nWHERE o."Id" = @__id_0')
    run["attributes"] = attributes({"messaging.operation": "process"})
    if fails:
        raises(run, {"exception.type": "System.InvalidOperationException"})
    assert (traces.verdicts(), traces.analysis.jobs) == ([expected], 1)


@pytest.mark.parametrize(("commit", "expected"), [(100, EARLY), (15, CLEAN)])
def test_spans_of_ones_own_may_stand_for_begin_and_commit(traces, commit, expected):
    traces.language = "dotnet"
    traces.job(traces.request(5, UPDATE, 10, "enqueue"), 30)
    for start, text in (1, "BEGIN"), (commit, "COMMIT"):
        traces.span(
            1, start, start + 1, traces.server, {"db.query.text": text}, scope={"name": "own"}
        )
    assert traces.verdicts() == expected


def test_a_consumer_may_be_below_a_span_of_the_enqueue(traces):
    producer = traces.request(*RACY)
    send = traces.span(3, 11.5, 12.5, producer, {"rpc.system": "aws-api"})
    traces.job(send, 30, values={"messaging.operation": "process"})
    assert (traces.verdicts(), traces.analysis.jobs) == (EARLY, 1)


def test_asyncpg_commits_after_the_response(traces):
    traces.language = "python"
    reset = "SELECT pg_advisory_unlock_all();\nCLOSE ALL;\nUNLISTEN *;\nRESET ALL;"
    traces.job(traces.request("BEGIN;", UPDATE, "enqueue", 400, "COMMIT;", reset), 320)
    assert traces.verdicts() == EARLY


def test_a_request_lasts_until_its_last_statement(traces):
    traces.language = "python"
    run = traces.job(traces.request(UPDATE, "enqueue", 400, AUDIT), 320)
    raises(run, {"exception.type": "DoesNotExist"})
    assert traces.verdicts() == ["early suspect"]


@pytest.mark.parametrize("encode", [otlp_lines, otlp_indented, jaeger_api, python_console])
def test_traces_need_no_mapping(traces, encode, monkeypatch):
    monkeypatch.chdir(traces.folder)
    traces.job(traces.request(*RACY), 30)
    (traces.folder / "traces.json").write_text(encode(traces.spans))
    result = CliRunner().invoke(app, ["analyze", "--init", "traces.json"])
    assert "traces need no mapping" in str(result.exception)
    assert [path.name for path in traces.folder.iterdir()] == ["traces.json"]
