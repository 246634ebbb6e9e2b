"""The recorder in one process: what it logs, and what `analyze` makes of it."""

import asyncio
import gc
import importlib
import json
import logging
import subprocess
import sys
import threading
import tracemalloc
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from pathlib import Path

import psycopg
import psycopg2
import pytest
import sqlalchemy
from celery import Celery, group
from confluent_kafka import Producer
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import racekit
from racekit import recorder
from racekit.guard.guard import Guard
from racekit.logs import AnalysisOptions, analyze
from racekit.logs.options import Selection
from racekit.probes.publications import Publication, publishing, running_job

PAY = "UPDATE orders SET status = %s WHERE id = %s"


class Captured(logging.Handler):
    def __init__(self, path):
        super().__init__()
        self.path, self.lines = path, []

    def emit(self, record):
        self.lines.append(record.getMessage())

    def events(self, *kinds):
        events = [json.loads(line) for line in self.lines]
        return [event for event in events if not kinds or event["event"] in kinds]

    def kinds(self):
        return [event["event"] for event in self.events() if event["event"] != "setup"]

    def findings(self):
        self.path.write_text("\n".join(self.lines) + "\n")
        return {finding.job_id: finding.kind for finding in analyze([self.path]).findings}


@pytest.fixture
def log(tmp_path, monkeypatch):
    logger, handler = logging.getLogger("racekit"), Captured(tmp_path / "app.log")
    monkeypatch.setattr(logger, "handlers", [handler])
    monkeypatch.setattr(logger, "propagate", False)
    yield handler
    recorder.stop()


@pytest.fixture
def db(scratch):
    with psycopg.connect(scratch.conninfo, autocommit=True) as connection:
        connection.execute("CREATE TABLE orders (id int PRIMARY KEY, status text, task_id text)")
        connection.execute("INSERT INTO orders VALUES (1, 'pending'), (2, 'pending')")
        connection.execute("CREATE TABLE jobs (id text)")
        yield connection


def job(job_id, order_id=1, **options):
    return Publication("queue", "shop.send", (), {"order_id": order_id}, job_id=job_id, **options)


def enqueue(job_id, order_id=1):
    with publishing(job(job_id, order_id)):
        pass


def test_a_transaction_is_logged_at_its_first_enqueue_with_true_times(log, db):
    racekit.record(entities={"send": "order_id"})
    racekit.record()
    with db.transaction():
        db.execute(PAY, ["secret", 1])
    with db.transaction(), db.transaction():
        db.execute(PAY, ["secret", 1])
        assert log.lines == []
        before_the_enqueue = datetime.now().astimezone()
        enqueue("a", 4821)

    assert log.kinds() == ["begin", "savepoint", "write", "published", "release", "commit"]
    assert [event["seq"] for event in log.events()] == [1, 2, 3, 4, 5, 6, 7]
    _, begin, _, write, published, *_ = log.events()
    times = [datetime.fromisoformat(event["time"]) for event in (begin, write, published)]
    assert times[0] < times[1] <= before_the_enqueue <= times[2]
    assert begin["detail"].startswith("a transaction block in test_a_transaction_is_logged")
    assert (write["table"], published["entity"]) == ("orders", "order=4821")
    assert "test_recorder.py:" in published["site"]
    assert "secret" not in "".join(log.lines)


def stores_the_id(db, other):
    with db.transaction():
        enqueue("job-a")
        db.execute("UPDATE orders SET task_id = %s WHERE id = %s", ["job-a", 1])


def stores_the_id_and_enqueues_again(db, other):
    with db.transaction():
        stores_the_id(db, other)
        enqueue("job-b")


def job_row_on(connection):
    with publishing(job("job-a", stored_by="write")):
        connection.execute("INSERT INTO jobs VALUES ('job-a')")


def job_row_commits_with_the_write(db, other):
    with db.transaction():
        db.execute(PAY, ["paid", 1])
        job_row_on(db)


def job_row_on_another_connection(db, other):
    with db.transaction():
        db.execute(PAY, ["paid", 1])
        job_row_on(other)


def job_row_is_no_write_for_the_next_job(db, other):
    with db.transaction():
        job_row_on(db)
        enqueue("job-b")


def autobegun_after_a_commit(db, other):
    db.autocommit = False
    db.execute(PAY, ["paid", 1])
    db.commit()
    db.execute("SELECT 1")
    enqueue("job-a", 1)
    enqueue("job-b", 2)
    db.execute(PAY, ["sent", 2])
    db.commit()


def newer_of_two_wrote(db, other):
    with db.transaction(), other.transaction():
        other.execute(PAY, ["paid", 1])
        enqueue("job-a")


def older_of_two_writes_later(db, other):
    with db.transaction():
        with other.transaction():
            enqueue("job-a")
        db.execute(PAY, ["paid", 1])


def neither_of_two_writes(db, other):
    with db.transaction(), other.transaction():
        enqueue("job-a")


def later_write_is_undone_by_itself(db, other):
    with db.transaction(force_rollback=True):
        enqueue("job-a")
        with db.transaction(force_rollback=True):
            db.execute(PAY, ["paid", 1])


def savepoint_is_undone_between_jobs(db, other):
    with db.transaction():
        with db.transaction(force_rollback=True):
            db.execute(PAY, ["paid", 1])
            enqueue("job-a")
        enqueue("job-b")


def failed_statement_turns_commit_into_rollback(db, other):
    db.autocommit = False
    db.execute(PAY, ["paid", 1])
    enqueue("job-a")
    with suppress(psycopg.Error):
        db.execute("INSERT INTO orders VALUES (1)")
    db.commit()


def eager_job_writes(db, other):
    with db.transaction(), publishing(job("job-a")), running_job(job("job-a")):
        db.execute(PAY, ["paid", 1])


SHAPES = {
    stores_the_id: {},
    stores_the_id_and_enqueues_again: {"job-b": "latent"},
    job_row_commits_with_the_write: {},
    job_row_on_another_connection: {"job-a": "latent"},
    job_row_is_no_write_for_the_next_job: {},
    autobegun_after_a_commit: {"job-b": "latent"},
    newer_of_two_wrote: {"job-a": "latent"},
    older_of_two_writes_later: {"job-a": "latent"},
    neither_of_two_writes: {},
    later_write_is_undone_by_itself: {},
    savepoint_is_undone_between_jobs: {"job-a": "phantom"},
    failed_statement_turns_commit_into_rollback: {"job-a": "phantom"},
    eager_job_writes: {},
}


@pytest.mark.parametrize("mode", ["all", "unsafe"])
def test_the_log_agrees_with_the_guard(log, db, scratch, mode):
    """Both watch the same run. It is one log, since an analysis takes longer than all shapes."""
    racekit.record(mode=mode)
    guard, expected, guarded = Guard(Path(__file__).parent), {}, {}

    def judge(journal):
        for each in journal.enqueues:
            if finding := guard.finding_of(each, journal):
                guarded[each.publication.job_id.replace("job-", prefix)] = finding.kind

    guard.watcher.journal_listeners.append(judge)
    with guard.attached():
        for shape, findings in SHAPES.items():
            first, prefix = len(log.lines), f"{shape.__name__} "
            other = psycopg.connect(scratch.conninfo, autocommit=True)
            with other, running_job(job("outer")):
                shape(db, other)
            db.autocommit = True
            log.lines[first:] = [line.replace('"job-', f'"{prefix}') for line in log.lines[first:]]
            expected |= {name.replace("job-", prefix): kind for name, kind in findings.items()}

    assert log.findings() == guarded == expected
    published = [event["job_id"] for event in log.events("published")]
    assert len(published) == len(set(published))
    if mode == "all":
        assert len(published) == len(SHAPES) + 4
    else:
        assert set(published) == {*expected, "later_write_is_undone_by_itself a"}


def test_a_session_counts_what_it_has_not_flushed(log):
    class Base(DeclarativeBase):
        pass

    class Order(Base):
        __tablename__ = "orders"
        id: Mapped[int] = mapped_column(primary_key=True)

    racekit.record()
    engine = sqlalchemy.create_engine("sqlite://")
    Base.metadata.create_all(engine)
    with running_job(job("outer")), Session(engine) as session:
        session.add(order := Order())
        enqueue("unflushed")
        session.commit()
        enqueue("after the commit", order.id)
        session.add(Order(id=7))
        session.commit()
    engine.dispose()
    assert log.findings() == {"unflushed": "latent"}


def test_threads_and_tasks_keep_their_own_transactions(log, db, scratch):
    async def request(number, barrier):
        async with await psycopg.AsyncConnection.connect(scratch.conninfo) as connection:
            await connection.execute("INSERT INTO jobs VALUES ('')" if number % 2 else "SELECT 1")
            await barrier.wait()
            await asyncio.to_thread(enqueue, str(number))
            await barrier.wait()

    async def serve(first):
        barrier = asyncio.Barrier(2)
        await asyncio.gather(request(first, barrier), request(first + 1, barrier))

    racekit.record()
    threads = [threading.Thread(target=asyncio.run, args=[serve(n)]) for n in (0, 2, 4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert log.findings() == dict.fromkeys("135", "latent")
    assert sorted(event["seq"] for event in log.events()) == list(range(1, len(log.lines) + 1))


def test_the_projects_settings_name_entities_and_enqueue_functions(log, db, tmp_path, monkeypatch):
    (tmp_path / "own_queue.py").write_text("def push(name, **arguments): pass")
    (tmp_path / "pyproject.toml").write_text(
        '[tool.racekit]\nenqueue = ["own_queue.push"]\nentities = {send = "order_id"}'
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    racekit.record()
    with db.transaction():
        db.execute(PAY, ["paid", 1])
        importlib.import_module("own_queue").push("send", order_id=5)
    assert [event["entity"] for event in log.events("published")] == ["order=5"]
    assert log.findings() == {None: "latent"}


def bill_invoice(pk):
    return pk


def test_a_batch_logs_each_job(log):
    racekit.record(entities={"bill": "invoice=pk", "remote": "user=#1"})
    app = Celery(broker="memory://localhost", set_as_current=False)
    bill = app.task(name="bill", shared=False)(bill_invoice)
    sent = group([bill.s(1), bill.s(2)], app=app).apply_async()
    remote = app.send_task("remote", ["payload", 9])
    app.close()
    assert [(event["job_id"], event["entity"]) for event in log.events("published")] == [
        (sent[0].id, "invoice=1"),
        (sent[1].id, "invoice=2"),
        (remote.id, "user=9"),
    ]


def test_a_job_that_no_worker_can_see_yet_is_not_published(log, db):
    racekit.record()
    chain = job(None, parts=[job("first"), job("second", withheld=True)])
    with db.transaction(force_rollback=True):
        db.execute(PAY, ["paid", 1])
        with publishing(job(None, withheld=True)):
            pass
        assert log.lines == []
        with publishing(chain):
            pass
    assert [event["job_id"] for event in log.events("published")] == ["first"]


def test_a_publish_that_raised_is_only_requested(log, db):
    racekit.record()
    with db.transaction():
        db.execute(PAY, ["paid", 1])
        with pytest.raises(ConnectionError), publishing(job(None)):
            raise ConnectionError("password=secret")
    [requested] = log.events("enqueue-requested", "published")
    assert (requested["outcome"], requested["detail"]) == ("raised", "ConnectionError")
    assert log.findings() == {None: "lost"}


def test_a_job_tells_what_it_saw_and_how_it_ended(log):
    racekit.record(entities={"send": "order_id"})
    with running_job(job("a")):
        racekit.observe(state="status=pending", skipped="not paid")
    with suppress(Exception), running_job(job("b")):
        raise sqlalchemy.exc.NoResultFound("secret")
    with running_job(job("c", wants_retry=True)):
        pass
    shown = ("event", "job_id", "entity", "state", "outcome", "detail")
    assert [tuple(map(event.get, shown)) for event in log.events()[1:]] == [
        ("start", "a", "order=1", None, None, None),
        ("observed", "a", "order=1", "status=pending", None, None),
        ("skip", "a", "order=1", None, None, "not paid"),
        ("finish", "a", "order=1", None, "done", None),
        ("start", "b", "order=1", None, None, None),
        ("finish", "b", "order=1", "missing", "failed", "NoResultFound"),
        ("start", "c", "order=1", None, None, None),
        ("finish", "c", "order=1", None, "retry", None),
    ]


def test_the_limit_renews_and_leaves_out_allowed_jobs(log, db, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("racekit.recorder.limit.monotonic", lambda: now[0])
    racekit.record(mode="unsafe", per_minute=2)
    for number in range(9):
        now[0] = 61.0 * (number == 8)
        with db.transaction():
            db.execute(PAY, ["paid", 1])
            enqueue(str(number))
            with racekit.allow("meant"):
                enqueue("allowed")
    assert log.findings() == dict.fromkeys("018", "latent")
    assert [event["total"] for event in log.events("dropped")] == [1, 2, 4, 6]


@pytest.mark.parametrize("mode", ["all", "unsafe"])
@pytest.mark.parametrize("statement", ["SELECT 1", "UPDATE orders SET status = 'paid'"])
def test_memory_is_flat_in_one_endless_transaction(log, db, monkeypatch, mode, statement):
    def held_after(turns):
        for _ in range(turns):
            with db.transaction():
                db.execute(statement)
                enqueue("a")
        gc.collect()
        # It keeps the names that C code looks up, to a limit.
        sys._clear_type_cache()
        own = tracemalloc.Filter(True, "*/racekit/*")
        return sum(trace.size for trace in tracemalloc.take_snapshot().filter_traces([own]).traces)

    monkeypatch.setattr(logging.getLogger("racekit"), "disabled", True)
    racekit.record(mode=mode)
    with db.transaction():
        tracemalloc.start()
        try:
            first, second = held_after(40), held_after(120)
        finally:
            tracemalloc.stop()
    assert second - first < 4_000


def test_nothing_is_raised_into_the_application(log, db, monkeypatch):
    class Odd:
        def __str__(self):
            raise ValueError

    def failing(record):
        enqueue("from the handler")
        raise OSError

    racekit.observe("order=1", "status=paid")
    racekit.record(mode="loud")
    racekit.record(entities=7)
    assert [line.partition(":")[0] for line in log.lines] == ["racekit is not recording"] * 2
    log.lines.clear()

    racekit.record(entities={"send": "order_id"})
    racekit.observe(Odd(), Odd())
    with monkeypatch.context() as patch, db.transaction():
        patch.setattr(log, "emit", failing)
        db.execute(PAY, ["paid", 1])
        enqueue("unlogged")
    enqueue("logged", Odd())
    [published] = log.events()
    assert (published["job_id"], published["seq"], published.get("entity")) == ("logged", 7, None)


FORKING = """
import logging, os, sys, racekit
{configuration}
racekit.record()
racekit.observe("order=1", "present")
if os.fork() == 0:
    racekit.observe("order=2", "present")
    os._exit(0)
os.wait()
racekit.observe("order=3", "present")
loaded = {{name.partition(".")[0] for name in sys.modules}} - sys.stdlib_module_names
print(sorted(name for name in loaded if name[0] != "_"), "racekit.probes.mocks" in sys.modules)
"""


@pytest.mark.parametrize("configuration", ["", "logging.basicConfig()"])
def test_each_line_shows_once_and_a_fork_is_a_new_process(configuration):
    command = [sys.executable, "-S", "-c", FORKING.format(configuration=configuration)]
    root = racekit.__path__[0] + "/.."
    done = subprocess.run(command, capture_output=True, text=True, check=True, cwd=root)
    events = [json.loads(line[line.index("{") :]) for line in done.stderr.splitlines()]
    parent = events[0]["process"]
    assert [(event["process"] == parent, event["seq"], event["event"]) for event in events] == [
        (True, 1, "setup"),
        (True, 2, "observed"),
        (False, 1, "setup"),
        (False, 2, "observed"),
        (True, 3, "observed"),
    ]
    assert done.stdout == "['racekit'] False\n"


def test_a_message_is_logged_by_its_destination_and_without_its_body(log, db):
    producer = Producer({"log_level": 0})
    racekit.record()
    with db.transaction():
        db.execute(PAY, ["paid", 1])
    producer.produce("safe", b"secret")
    assert log.findings() == {}
    with db.transaction():
        db.execute(PAY, ["paid", 2])
        producer.produce("orders.2", b"secret")
    producer.purge()

    assert [event["job"] for event in log.events("published")] == ["safe", "orders.*"]
    assert log.findings() == {None: "latent"}
    assert "secret" not in "".join(log.lines)


def send(order_id, email): ...


def called(job_id, *args):
    return Publication("queue", "shop.send", args, function=send, job_id=job_id)


@pytest.mark.parametrize(
    ("statement", "params", "entity"),
    [
        (PAY, ["paid", 2], "order=2"),
        ("UPDATE orders SET status = 'paid' WHERE orders.id IN (%s, %s)", [1, 2], "order=2"),
        ("DELETE FROM orders WHERE id = %(key)s", {"key": 2}, "order=2"),
        ("UPDATE orders SET status = 'paid' WHERE id = 2", None, "order=2"),
        ("INSERT INTO orders (status, id) VALUES (%s, %s) ON CONFLICT DO NOTHING", ["", 1], None),
        (PAY, ["2", 1], None),
        ("UPDATE orders SET status = 'paid' WHERE status <> %s", ["a@example.com"], None),
    ],
)
def test_a_job_is_matched_to_the_key_that_was_written(log, db, statement, params, entity):
    racekit.record()
    with db.transaction():
        db.execute(statement, params)
        with publishing(called("a", 2, "a@example.com")):
            pass
    assert [event.get("entity") for event in log.events("published")] == [entity]
    assert "example.com" not in "".join(log.lines)


@pytest.mark.parametrize("driver", [psycopg, psycopg2])
def test_a_job_that_misses_a_new_row_is_proven_early(log, db, scratch, driver):
    racekit.record()
    db.execute(
        "CREATE SEQUENCE keys START 7; ALTER TABLE orders ALTER id SET DEFAULT nextval('keys')"
    )
    with closing(driver.connect(scratch.conninfo)) as request, request.cursor() as cursor:
        cursor.execute("INSERT INTO orders (status) VALUES ('new') RETURNING id")
        (key,) = cursor.fetchone()
        with publishing(called("a", key, "")):
            pass
        with running_job(called("a", key, "")):
            db.execute("SELECT status FROM orders WHERE id = %s", [key])
        request.commit()
    log.findings()
    [finding] = analyze([log.path]).findings
    assert (finding.kind, finding.certainty, finding.entity) == ("early", "proven", "order=7")


def test_a_wrong_argument_and_a_deaf_handler_each_get_one_warning(log, monkeypatch):
    # pytest has added handlers of its own, which take every level.
    monkeypatch.setattr(logging.getLogger("racekit"), "handlers", [log])
    log.setLevel(logging.WARNING)
    racekit.record(entities={"send": "pk"})
    for job_id in "ab":
        with publishing(called(job_id, 1, "")):
            pass
    wrong, deaf = log.lines
    assert '"pk", which shop.send does not have' in wrong
    assert "lines are being dropped" in deaf


def test_the_unsafe_mode_confirms_a_fix_and_says_on_how_many_jobs(log, db):
    racekit.record(mode="unsafe")
    for number in range(11):
        with db.transaction():
            db.execute("SELECT 1")
            enqueue(f"{number} in a transaction that only reads")
        enqueue(str(number))
    recorder.stop()
    assert log.findings() == {}
    for hours, jobs, status in ((-1, 22, 0), (1, 0, 3)):
        since = Selection(since=datetime.now(UTC) + timedelta(hours=hours))
        analysis = analyze([log.path], AnalysisOptions(selection=since))
        assert (analysis.jobs, analysis.exit_status) == (jobs, status)
