"""Runs every command and every piece of code in the manual. Each test is named after its page."""

import gzip
import json
import re
import shlex
import shutil

import pytest
from psycopg.conninfo import conninfo_to_dict

from tests.manual.following import PAGES, PROJECT, name_of_test, program, runnable
from tests.rails.ruby import EXAMPLE, require_rails
from tests.redis_server import needs_redis_program

SAMPLES = PROJECT / "tests" / "logs" / "samples"
SHOP_TEST_HEADER = program("shop_test_header")


@pytest.fixture
def shop(manual, server):
    """The Django example, as the reader's own application."""
    shutil.copytree(PROJECT / "examples" / "django_celery", manual.folder, dirs_exist_ok=True)
    shutil.rmtree(manual.folder / "tests")


@pytest.fixture
def rails_logs(manual):
    shutil.copytree(SAMPLES / "rails_debug_text", manual.folder / "all")
    (manual.folder / "log").mkdir()
    for name in "production.log", "sidekiq.log":
        shutil.copy(manual.folder / "all" / name, manual.folder / "log")


def verdicts(manual, *arguments):
    manual.type(f"racekit analyze --json {shlex.join(arguments)} > found.json", 1)
    findings = json.loads((manual.folder / "found.json").read_text())["findings"]
    return [(finding["kind"], finding["certainty"]) for finding in findings]


def test_every_page_with_code_has_a_test():
    tested = {*globals(), "test_tutorial"}
    assert [
        page.name for page in PAGES if runnable(page) and name_of_test(page) not in tested
    ] == []


def test_readme(manual):
    """The tests are what one of its commands runs, so it is CI's script that types them."""
    commands = {line.partition("#")[0].strip() for line in manual.block("make demo").splitlines()}
    assert commands <= set((PROJECT / ".ci" / "run").read_text().splitlines())


def test_scan(manual):
    shutil.copytree(PROJECT / "examples" / "django_celery", manual.folder, dirs_exist_ok=True)
    manual.quotes("latent (likely)", *manual.follow("racekit scan\n", 1))

    imports = "from django.db import transaction\nfrom shop import tasks"
    manual.write("shop/closing.py", imports, manual.block("# racekit: allow"))
    _, output = manual.follow("--update-baseline", 0, 0)
    assert "No new finding, 4 in the baseline, 1 allowed." in output

    # pre-commit would fetch and install racekit, and then run the hook's entry.
    hook = (PROJECT / ".pre-commit-hooks.yaml").read_text()
    assert manual.block("repos:").splitlines()[-1].strip() in hook
    manual.write("shop/broken.py", "def pay(:\n    task.delay(")
    assert "Not observed" in manual.type(re.search("entry: (.*)", hook)[1], 0)


def test_rails(manual, rails_logs):
    require_rails()
    shutil.copytree(EXAMPLE, manual.folder, dirs_exist_ok=True)
    manual.follow("racekit init rails", 0)
    manual.quotes("latent: SendReceiptJob", manual.follow("bin/rails test", 0, 0, 1)[-1])
    manual.follow("--update-baseline", 0)
    assert "No new finding" in manual.type("racekit analyze log/test.log")
    manual.follow("log/production.log", 1)


def test_traces(manual):
    packed = SAMPLES.parent / "traces" / "node_bullmq" / "traces.jsonl.gz"
    (manual.folder / "traces.jsonl").write_bytes(gzip.decompress(packed.read_bytes()))
    manual.quotes("early (likely)", *manual.follow("racekit analyze", 1))


def test_run(manual, server):
    (output,) = manual.follow("racekit run", 1)
    assert ">>" in output


def test_scenarios(manual, server):
    _, output = manual.follow("racekit new", 0, 1)
    assert "early" in output
    manual.write("oversold.py", manual.block("def never_oversold"))
    assert "violation" in manual.type("racekit run oversold.py", 1)
    manual.write("application.py", manual.block("def start"))
    assert "send_receipt" in manual.type("racekit run application.py", 1)
    table = "CREATE TABLE billing.lines (invoice int, line int, state text);"
    manual.write("structure.sql", f"CREATE SCHEMA billing; {table}")
    manual.write("billing.py", manual.block("structure.sql"))
    assert "billing.lines=(7,2)" in manual.type("racekit run billing.py", 1)


def test_matrix(manual, server):
    manual.follow("racekit matrix", 0, instead={"matrix": "matrix --markdown table.md"})
    published = PROJECT / "reports" / "matrix.md"
    assert (manual.folder / "table.md").read_text() == published.read_text()

    manual.type("racekit new mine.py")
    manual.write("mine.py", (manual.folder / "mine.py").read_text(), manual.block("class Waits"))
    assert "early" in manual.type("racekit matrix mine.py --strategy waits --fault none")

    (output,) = manual.follow("--search", 1)
    assert "duplicate" in output


def test_postgres(manual, scratch):
    manual.environment["DSN"] = scratch.conninfo
    (output,) = manual.follow("--dsn", 1)
    assert conninfo_to_dict(scratch.conninfo)["host"] in "".join(output.split())


@needs_redis_program
def test_guard(manual, shop):
    manual.write(
        "pyproject.toml",
        (manual.folder / "pyproject.toml").read_text(),
        manual.block("[tool.racekit]"),
    )
    manual.write("shop/jobs.py", "def enqueue(name): ...")
    manual.write("tests/test_alert.py", SHOP_TEST_HEADER, program("alert"))
    manual.write("tests/test_contract.py", SHOP_TEST_HEADER, manual.filled("safe_checkout"))
    # Into a folder of its own, so that the tests' environment stays as it is.
    instead = {"/path/to/racekit": f"--target .installed {shlex.quote(str(PROJECT))}"}
    _, output = manual.follow("pip install", 0, 0, instead=instead)
    assert "2 passed" in output
    assert "0 findings, 1 allowed" in output


@needs_redis_program
def test_prove(manual, shop, scratch):
    regression, worker = manual.block("def test_receipt_is_sent"), manual.block("real_worker(")
    manual.write("tests/test_race.py", SHOP_TEST_HEADER, regression)
    manual.write(
        "tests/test_worker.py",
        SHOP_TEST_HEADER,
        "pytestmark = pytest.mark.usefixtures('order')",
        worker,
    )
    manual.write("tests/test_pay.py", SHOP_TEST_HEADER, program("pay"))
    manual.environment["PYTEST_ADDOPTS"] = "--racekit-mode report"
    (output,) = manual.follow("--racekit-prove", 1)
    assert "1 failed, 2 passed" in output
    assert "FAILED tests/test_race.py" in output
    assert "The check fails in this order" in output
    assert "early, effect missing: shop.tasks.send_receipt" in output

    manual.environment |= {"DSN": scratch.conninfo, "PYTEST_ADDOPTS": ""}
    for name in "webhook", "snapshot":
        manual.write(f"recipes/test_{name}.py", manual.filled(name))
    output = manual.type("pytest recipes", 1)
    assert "2 failed" in output
    assert "the broker refuses shop.tasks.send_receipt" in output
    assert "The check fails even when the jobs run after the request" in output
    assert "2 passed" in manual.type("MENDED=1 pytest recipes")


def test_after_commit(manual):
    assert manual.python(manual.filled("after_commit")) == "[]\n[call(7)]\n"


def test_queue(manual, shop, scratch, redis_url):
    manual.environment |= dict.fromkeys(["DSN", "DATABASE_URL"], scratch.conninfo)
    manual.environment["CELERY_BROKER_URL"] = redis_url
    manual.write("shop/jobs.py", manual.block("def checkout"))
    checkout = program("queue_checkout")
    until_empty = {'"$DSN"\n': '"$DSN" --until-empty\n'}
    with scratch.connect(autocommit=True) as db:
        db.execute("CREATE TABLE orders (id int, status text); CREATE TABLE receipts (id int)")
        install, work = manual.block("racekit queue install").splitlines()
        manual.type(install)
        manual.python(checkout)
        manual.type(f"{work} --until-empty")
        assert db.execute("TABLE receipts").fetchall() == [(7,)]

        manual.python(checkout)
        manual.follow("racekit queue relay", 0, instead=until_empty)
        assert db.execute("SELECT count(*) FROM racekit_history").fetchone() == (2,)

    assert manual.python(manual.filled("deliver_twice")) == "1\n"


def test_doctor(manual, scratch):
    from procrastinate.schema import SchemaManager

    manual.environment["DSN"] = scratch.conninfo
    with scratch.connect() as db:
        db.execute(SchemaManager.get_schema())
    briefly = {"procrastinate_jobs": "procrastinate_jobs --watch 100ms"}
    projected, measured = manual.follow("racekit doctor", 1, 1, instead=briefly)
    assert "send_receipt" in projected
    assert "Autovacuum is off" in measured, "as it is in a throwaway cluster"


def test_recorder(manual):
    in_request, *in_job = manual.block("racekit.observe(").splitlines()
    application = program("recorded").replace("# IN THE REQUEST", in_request)
    application = application.replace("# IN THE JOB", "\n    ".join(in_job))
    manual.write("shop.log", manual.python(manual.block("racekit.record("), application))
    assert verdicts(manual, "shop.log") == [("early", "proven")]


def test_analyze(manual, rails_logs):
    shutil.copy(manual.folder / "log" / "sidekiq.log", manual.folder)
    compose = {"docker compose logs -t": "sed 's/^/web-1  | /' log/production.log log/sidekiq.log"}
    for output in manual.follow("racekit analyze log/", 1, 1, 1, instead=compose):
        assert "SendReceiptJob" in output
    assert "early,proven" in (manual.folder / "affected.csv").read_text()


def test_rails_logs(manual, rails_logs):
    (output,) = manual.follow("racekit analyze", 1)
    assert "SendReceiptJob" in output


def test_python_logs(manual):
    shutil.copytree(SAMPLES / "pg_min_duration", manual.folder, dirs_exist_ok=True)
    (output,) = manual.follow("racekit analyze", 1)
    assert "likely" in output


def test_app_logs(manual):
    records = manual.block("order_updated")
    manual.write("stock.jsonl", records)
    assert verdicts(manual, "stock.jsonl") == [("early", "proven")]

    own_names = {
        '"event"': '"what"',
        '"order_id": 7': '"order": {"ref": 7}',
        "receipt_enqueued": "Q_PUSH",
        "checkout_committed": "DB_OK",
    }
    for usual, own in own_names.items():
        records = records.replace(usual, own)
    manual.write("own.jsonl", records)
    manual.write("mapping.toml", manual.block("[fields]"))
    assert verdicts(manual, "own.jsonl", "--mapping", "mapping.toml") == [("early", "proven")]


def test_formats(manual, server):
    manual.type("racekit run checkout --trace trace.jsonl", 1)
    shown = json.loads(manual.block('"racekit": 1'))
    events = map(json.loads, (manual.folder / "trace.jsonl").read_text().splitlines())
    written = next(event for event in events if event["event"] == "write")
    assert shown.items() <= (written | {"process": shown["process"]}).items()

    manual.write("plain.log", manual.block("welcome_job enqueued"))
    assert verdicts(manual, "plain.log") == [("early", "proven")]


def test_architecture(manual):
    """Extends a copy of the package, which `python` then finds first."""
    package = shutil.copytree(PROJECT / "racekit", manual.folder / "racekit")

    def list_in(module, *lines):
        with (package / module).open("a") as file:
            print(*lines, sep="\n", file=file)

    manual.write("postbox.py", "class Client:\n    def send(self, job, *args): ...")
    manual.write("racekit/libraries/postbox.py", manual.block("def attach"))
    manual.write("checkout.py", program("postbox_checkout"))
    assert "latent: send_receipt" in manual.type("python checkout.py", 1)

    manual.write("racekit/logs/readers/audit.py", manual.block("class AuditReader"))
    list_in(
        "logs/readers/__init__.py", "from .audit import AuditReader", "READERS += (AuditReader,)"
    )
    manual.write(
        "audit.log",
        "AUDIT|begin|request-1|||",
        "AUDIT|write|request-1||order=7|status=paid",
        "AUDIT|published|request-1|job-9|order=7|",
        "AUDIT|start|worker|job-9||",
        "AUDIT|observed|worker|job-9|order=7|status=pending",
        "AUDIT|commit|request-1|||\n",
    )
    assert "early (proven)" in manual.type("python -m racekit analyze audit.log", 1)
