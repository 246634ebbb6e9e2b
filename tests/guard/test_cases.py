"""The shapes that the guard must judge, run on real libraries through pytest itself.

Each row names test functions of a project in `projects/`. Those run under a test's wrapper
transaction and with real commits, and the row must hold for every such run.
"""

import re
from dataclasses import dataclass
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

import pytest

from racekit.rule import settings
from racekit.rule.project import Project
from racekit.scan.finding import scan

PROJECTS = Path(__file__).parent / "projects"


@dataclass
class Finding:
    tests: str
    site: str
    """How the enqueue's line starts, as "function: code"."""
    opened_at: str | None = None
    """The same for the line that opened the transaction, where the user wrote one."""
    job: str = ""
    opened_by: str = ""
    says: str = ""
    """A pattern for the finding as it is printed."""
    kind: str = "latent"
    certainty: str = "proven"


def in_atomic(function, tests, code="send_receipt.", job="shop.tasks.send_receipt", **expected):
    opened_at = f"{function}: with transaction.atomic("
    return Finding(tests, f"{function}: {code}", opened_at, job, **expected)


def in_receiver(test, receiver, opened_at, call):
    site = f"{receiver}: sync_customer.delay"
    return Finding(test, site, opened_at, "shop.tasks.sync_customer", opened_by=call)


def in_block(function, tests, code, job, **expected):
    opened_at = f"{function}: with connection"
    return Finding(tests, f"{function}: {code}", opened_at, job, **expected)


def in_async_block(function, tests, code, job, **expected):
    opened_at = f"{function}: async with connection"
    return Finding(tests, f"{function}: {code}", opened_at, job, **expected)


TIME_IS_NO_SIGNAL = "not a commit signal"
OWN_CONNECTION = "does not share"
PRODUCTION_DIFFERS = "production"
CELERY_MOCKS = (
    "mocked_delay mocked_apply_async mocked_whole_task mocked_with_autospec mocked_by_pytest_mock "
    "spied_on_by_pytest_mock monkeypatched_with_function monkeypatched_with_mock"
)

DJANGO_SHOP = [
    in_atomic("place_order", f"atomic_block eager_task {CELERY_MOCKS}", says="shop_order"),
    Finding(
        "atomic_decorator_far_above",
        "notify: send_receipt.delay",
        "import_order: @transaction.atomic",
        says="confirm",
    ),
    in_atomic("place_in_ledger", "atomic_on_second_alias", says="using=.ledger."),
    Finding(
        "after_inner_block",
        "save_then_enqueue: send_receipt.delay",
        "place_after_inner_block: with transaction.atomic(",
        says="committed nothing",
    ),
    Finding("atomic_requests", "buy: send_receipt.delay", opened_by="ATOMIC_REQUESTS"),
    Finding("admin_view", "save_model: send_receipt.delay", opened_by="admin"),
    in_receiver(
        "receiver_of_get_or_create", "customer_saved", "find_or_register: ", "get_or_create"
    ),
    in_receiver("receiver_of_update_or_create", "customer_saved", "rename: ", "update_or_create"),
    in_receiver("receiver_of_delete", "customer_deleted", "forget: ", "delete"),
    in_receiver("receiver_of_many_to_many", "tags_changed", "label: ", "many-to-many"),
    in_atomic("enqueue_then_pay", "write_follows_enqueue", says="follow"),
    Finding(
        "admin_save_hook_called_directly",
        "save_model: send_receipt.delay",
        opened_by="admin",
        says=PRODUCTION_DIFFERS,
        certainty="likely",
    ),
    Finding(
        "admin_delete_hook_called_directly",
        "delete_model: send_receipt.delay",
        opened_by="admin",
        says=PRODUCTION_DIFFERS,
        certainty="likely",
    ),
    Finding(
        "view_through_request_factory",
        "reorder: send_receipt.delay",
        opened_by="ATOMIC_REQUESTS",
        says=PRODUCTION_DIFFERS,
        certainty="likely",
    ),
    in_atomic("place_declined_order", "rollback", kind="phantom"),
    Finding(
        "savepoint_rollback",
        "add_declined_extra: send_receipt.delay",
        "place_order_with_declined_extra: with transaction.atomic(",
        kind="phantom",
    ),
    in_atomic("place_with_countdown", "countdown", says=TIME_IS_NO_SIGNAL),
    in_atomic("place_with_eta", "eta", says=TIME_IS_NO_SIGNAL),
    in_atomic(
        "place_calling_the_callback",
        "callback_called_not_passed",
        "transaction.on_commit(",
        says="called",
        kind="phantom",
    ),
    in_atomic(
        "place_in_ledger_with_default_hook",
        "on_commit_for_wrong_alias",
        "transaction.on_commit(",
        says="using=.ledger.",
    ),
    in_atomic("place_with_group", "group eager_group", "group("),
    in_atomic("place_with_chain", "chain eager_chain", "chain("),
    in_atomic("place_with_chord", "chord eager_chord", "chord("),
    in_atomic(
        "place_by_task_name",
        "send_task eager_send_task mocked_send_task",
        "app.send_task",
        "warehouse.reserve",
    ),
    in_atomic("place_swallowing_errors", "swallowed_exceptions"),
    in_atomic("fulfil", "eager_job_enqueues_in_its_transaction", "print_label.", "print_label"),
    in_atomic("place_in_worker_thread", "transaction_on_another_thread"),
    in_atomic("place_in_worker_thread", "transaction_under_sync_to_async"),
    Finding(
        "async_to_sync_and_back",
        "enqueue_announcement: send_receipt.delay",
        "place_through_async_code: with transaction.atomic(",
    ),
    Finding(
        "to_thread_below_atomic",
        "label_now: print_label.delay",
        "place_from_event_loop: with transaction.atomic(",
    ),
    in_atomic("export_at_once", "django_rq_without_deferral", "django_rq.", "export_order"),
    in_atomic(
        "export_later", "django_rq_scheduled", "django_rq.", "export_order", says=TIME_IS_NO_SIGNAL
    ),
    in_atomic("export_from_ledger", "django_rq_on_second_alias", "django_rq.", "export_order"),
    in_atomic("index_at_once", "huey mocked_huey_task", "jobs.", "index_order"),
    in_atomic("score_at_once", "django_tasks_immediate", "jobs.", "score_order"),
    in_atomic(
        "archive_from_ledger",
        "django_tasks_table_on_other_alias",
        "jobs.",
        "archive_order",
        says=OWN_CONNECTION,
    ),
    in_atomic(
        "bill_from_ledger",
        "procrastinate_on_other_alias",
        "jobs.",
        "bill_order",
        says=OWN_CONNECTION,
    ),
]

DJANGO_PLAIN = [
    in_atomic("admit", "celery_task", "return welcome.delay", "club.jobs.welcome"),
    in_atomic("admit_whatever_happens", "swallowed_exceptions", "welcome.delay", "welcome"),
    in_atomic("admit_with_card", "own_enqueue_function", "enqueue(", "print_card"),
    Finding("watched_mail", "warn_treasurer: return send_mail", "admit_on_credit: with", "mail"),
    Finding(
        "request_factory_under_stated_setting",
        "join: welcome.delay",
        opened_by="ATOMIC_REQUESTS",
        certainty="likely",
    ),
    Finding(
        "client_under_stated_setting",
        "rejoin: welcome.delay",
        opened_by="ATOMIC_REQUESTS",
        certainty="likely",
    ),
]

FLUSH_IS_NO_COMMIT = "flush.* is not a commit"
SQLALCHEMY_HOTEL = [
    Finding(
        "flush mocked_actor_send mocked_whole_actor monkeypatched_actor_send",
        "book: send_confirmation.send",
        "book: session.",
        "send_confirmation",
        says=FLUSH_IS_NO_COMMIT,
    ),
    Finding("added_but_not_flushed", "book_unflushed: send_", "book_unflushed: ", says="Booking"),
    Finding("changed_but_not_flushed", "confirm: send_", "confirm: ", says="Booking"),
    Finding("write_follows_enqueue", "enqueue_then_confirm: send_", says="follow"),
    Finding(
        "text_statement_in_block mocked_rq_queue",
        "book_in_block: queue.enqueue",
        "book_in_block: with session.begin()",
        "hotel.jobs.prepare_room",
        says="bookings",
    ),
    Finding("core_connection", "book_with_core: queue.enqueue", "book_with_core: booking_id ="),
    Finding("rollback", "book_and_give_up: send_", kind="phantom"),
    Finding("savepoint_rollback", "book_with_refused_extra: send_", kind="phantom"),
    Finding(
        "after_commit_event_of_a_savepoint",
        "book_with_listener: send_",
        "book_with_listener: with session.begin()",
        says="savepoint",
    ),
    Finding("scheduled_job", "book_with_delay: queue.enqueue_in", says=TIME_IS_NO_SIGNAL),
    Finding("pipeline_executed_inside", "book_executing_the_pipeline: ", job="prepare_room"),
    Finding(
        "async_flush mocked_kiq",
        "book_async: await notify_guest.kiq",
        "book_async: ",
        "notify_guest",
        says=FLUSH_IS_NO_COMMIT,
    ),
    Finding("child_task", "notify: await notify_guest.kiq", "book_with_child_task: async with"),
    Finding("run_in_executor", "prepare: queue.enqueue", "book_with_executor: async with"),
    Finding("sync_endpoint", "book_sync: send_", says="get_session"),
    Finding("async_endpoint", "book_async: await notify_", says="get_async_session"),
    Finding("background_task", "confirm_later: send_", says="get_session"),
    Finding(
        "background_task_is_the_enqueue",
        "book_passing_the_method: background.add_task",
        job="send_confirmation",
        says=r"get_session.*after_commit\(send_confirmation.send",
    ),
    Finding("async_background_task", "notify_later: await notify_", says="get_async_session"),
]

BARE_DRIVERS = [
    in_block("bill_in_block", "psycopg_block", "send_invoice(", "send_invoice", says="invoices"),
    Finding(
        "psycopg_block_after_a_query",
        "bill_after_query_and_block: send_invoice(",
        'bill_after_query_and_block: connection.execute("SELECT',
        says="only a savepoint",
    ),
    Finding("psycopg_rollback", "bill_and_roll_back: send_invoice(", kind="phantom"),
    in_async_block("bill_async", "psycopg_async_block", "send_invoice(", "send_invoice"),
    Finding("psycopg2_block", "bill_in_block: send_invoice(", says="invoices"),
    Finding("sqlite_block", "bill_in_block: send_invoice(", says="invoices"),
    in_async_block("bill_in_block", "asyncpg_block", "send_invoice(", "send_invoice"),
    in_block(
        "collect_through_pool",
        "procrastinate_on_its_own_pool",
        "return collect_payment.defer",
        "collect_payment",
        says=OWN_CONNECTION,
    ),
    in_async_block(
        "dun_through_pool", "pgqueuer_on_its_own_pool", "return await", "dun", says=OWN_CONNECTION
    ),
    in_block("bill_and_call_webhook", "watched_http_request", "return httpx.post", "POST"),
]

ARQ_REPORTS = [
    in_async_block("order_in_block", "in_block mocked_enqueue_job", "return await", "render"),
    in_async_block(
        "order_for_later", "deferred_by_some_seconds", "return", "render", says=TIME_IS_NO_SIGNAL
    ),
]

FINDINGS = {
    "django_shop": DJANGO_SHOP,
    "django_plain": DJANGO_PLAIN,
    "sqlalchemy_hotel": SQLALCHEMY_HOTEL,
    "bare_drivers": BARE_DRIVERS,
}
# arq needs an older Redis client than the newest Celery does, so only one environment has it.
if find_spec("arq"):
    FINDINGS["arq_reports"] = ARQ_REPORTS
FILES_LEFT_OUT = ["test_safe_rq_deferral.py"] if version("django-rq").startswith("3.") else []

ADVICE = [
    ("receiver_with_no_transaction", "signal-receiver", "customer_saved: "),
    ("callbacks_never_ran", "callbacks-never-ran", "place_with_unrun_hook: "),
    ("callbacks_of_a_request_never_ran", "callbacks-never-ran", "subscribe: "),
    ("callbacks_share_a_loop_variable", "loop-variable", "place_several: "),
    ("callback_holds_a_deleted_instance", "deleted-instance", "cancel: "),
    ("write_after_enqueue", "write-after-enqueue", "enqueue_then_pay: "),
    ("write_after_on_commit", "write-after-enqueue", "hook_then_pay: "),
]
ALLOWED = [
    ("django_shop", "allowed_by_configuration", "attempted fraud"),
    ("django_shop", "allowed_by_context_manager", "only the number"),
    ("django_shop", "allowed_by_marker", "never read back"),
    ("django_plain", "mail_allowed_for_one_caller", "treasurer must hear"),
]
NOT_REACHED = {
    "django_shop": ["place_labelled_order"] + ["export_on_commit"] * bool(FILES_LEFT_OUT),
}
ONLY_A_RUN_DECIDES = {
    "django_shop": {
        "buy": "Only the tests turn ATOMIC_REQUESTS on.",
        "reorder": "The same.",
        "remind_after_updating_nothing": "Its UPDATE matches no row.",
        "score_at_once": "Which backend has that alias is computed.",
    },
    "sqlalchemy_hotel": {
        "book_with_listener": "A savepoint's release fires after_commit.",
        "notify_when": "It waits for an event that is set after the commit.",
    },
}
LIBRARIES = {
    "django_shop": ["celery", "rq", "huey", "tasks", "procrastinate"],
    "django_plain": ["celery", "club.jobs.enqueue"],
    "sqlalchemy_hotel": ["dramatiq", "rq", "taskiq"],
    "bare_drivers": ["huey", "procrastinate", "pgqueuer"],
    "arq_reports": ["arq"],
}


def row(project, test=None, *expected):
    """The group keeps a project's rows on one xdist worker, so that the project runs once."""
    values = (project, f"test_{test}", *expected) if test else (project,)
    name = f"{project}-{test}" if test else project
    return pytest.param(*values, id=name, marks=pytest.mark.xdist_group(project))


def names_of_tests(project, pattern):
    files = sorted((PROJECTS / project / "tests").glob(pattern))
    sources = (file.read_text() for file in files if file.name not in FILES_LEFT_OUT)
    return re.findall(r"def test_(\w+)", "".join(sources))


def runs_of(run, test):
    node_ids = run.passed(test)
    assert node_ids, run.output[-5000:]
    return node_ids


EACH_PROJECT = pytest.mark.parametrize("project", [row(project) for project in FINDINGS])


@EACH_PROJECT
def test_report_mode_fails_no_test(run_project, project):
    run = run_project(project)
    assert run.status == 0, run.output
    assert run.report["inconclusive"] is False
    assert run.report["enqueues_seen"] == sum(run.report["libraries"].values())


@EACH_PROJECT
def test_every_queue_library_is_seen(run_project, project):
    seen = " ".join(run_project(project).report["libraries"]).lower()
    assert [library for library in LIBRARIES[project] if library not in seen] == []


@EACH_PROJECT
def test_the_scan_agrees_wherever_the_source_decides(run_project, project):
    run = run_project(project)
    found = scan(Project(run.root), settings.load(run.root)).findings
    by_guard = [entry["site"] for part in ("findings", "allowed") for entry in run.report[part]]
    never_judged = [*run.report["not_reached"], *(a["site"] for a in run.report["advice"])]

    def sources(sites):
        return {run.source_at(site).partition(":")[0] for site in sites}

    sure = sources(f.site.as_json() for f in found if f.certainty == "likely")
    missed = sources(by_guard) - sources(f.site.as_json() for f in found)
    extra = sure - sources(by_guard) - sources(never_judged)
    assert missed | extra == set(ONLY_A_RUN_DECIDES.get(project, ()))


@EACH_PROJECT
def test_every_unsafe_test_has_a_row(project):
    judged = [test for finding in FINDINGS[project] for test in finding.tests.split()]
    assert sorted(judged) == sorted(names_of_tests(project, "test_unsafe.py"))


@pytest.mark.parametrize(
    ("project", "test", "expected"),
    [
        row(project, test, finding)
        for project, findings in FINDINGS.items()
        for finding in findings
        for test in finding.tests.split()
    ],
)
def test_finding(run_project, project, test, expected):
    run = run_project(project)
    first_test = f"test_{expected.tests.split()[0]}"
    for node_id in runs_of(run, test):
        found = run.entries("findings", node_id)
        assert len(found) == 1, node_id
        (finding,) = found
        text = " ".join(finding["text"].split())
        assert (finding["kind"], finding["certainty"]) == (expected.kind, expected.certainty), text
        assert expected.job in finding["job"], text
        assert not finding["site"]["file"].startswith(("/", "..", "tests/")), text
        assert run.source_at(finding["site"]).startswith(expected.site), text
        if expected.opened_at:
            assert run.source_at(finding["opened_at"]).startswith(expected.opened_at), text
        assert expected.opened_by in finding["opened_by"], text
        if "with transaction.atomic(" in (expected.opened_at or ""):
            assert "transaction block" in finding["opened_by"], text
        assert re.search(expected.says, text, re.IGNORECASE), text
        assert finding["tables"], text
        assert finding["fix"], text
        assert "contextlib" not in text
        assert "site-packages" not in text
        # Neither a wrapper, a mock nor an eager mode makes it a different finding.
        assert set(runs_of(run, first_test)) <= set(finding["tests"]), text


@pytest.mark.parametrize(
    ("project", "test"),
    [row(p, test) for p in FINDINGS for test in names_of_tests(p, "test_safe*.py")],
)
def test_no_finding_and_no_advice(run_project, project, test):
    run = run_project(project)
    for node_id in runs_of(run, test):
        assert [finding["text"] for finding in run.entries("findings", node_id)] == [], node_id
        assert run.entries("advice", node_id) == [], node_id


@pytest.mark.parametrize(
    ("project", "test", "rule", "site"), [row("django_shop", *advice) for advice in ADVICE]
)
def test_advice(run_project, project, test, rule, site):
    run = run_project(project)
    for node_id in runs_of(run, test):
        advice = run.entries("advice", node_id)
        assert [entry["rule"] for entry in advice] == [rule], node_id
        assert run.source_at(advice[0]["site"]).startswith(site)
        assert run.entries("findings", node_id) == []


@pytest.mark.parametrize(("project", "test", "reason"), [row(*allowed) for allowed in ALLOWED])
def test_an_allowed_enqueue_is_listed_with_its_reason(run_project, project, test, reason):
    run = run_project(project)
    for node_id in runs_of(run, test):
        (allowed,) = run.entries("allowed", node_id)
        assert reason in str(allowed)


@pytest.mark.parametrize(("project", "test"), [row("django_shop", "task_replaced_by_a_fake")])
def test_a_replacement_that_cannot_be_observed_is_named(run_project, project, test):
    run = run_project(project)
    assert runs_of(run, test)
    assert any("print_label" in spot for spot in run.report["blind_spots"])


@EACH_PROJECT
def test_only_the_enqueues_that_no_test_reaches_are_listed(run_project, project):
    run = run_project(project)
    listed = [run.source_at(place).partition(":")[0] for place in run.report["not_reached"]]
    assert listed == NOT_REACHED.get(project, [])


@EACH_PROJECT
def test_every_library_can_be_observed(run_project, project):
    spots = run_project(project).report["blind_spots"]
    assert [spot for spot in spots if not re.search("FakeTask|The work waits", spot)] == []


@pytest.mark.parametrize("project", [row("django_plain")])
def test_findings_fail_their_tests_even_where_exceptions_are_swallowed(run_project, project):
    everything = run_project(project).passed()
    run = run_project(project, mode="fail")
    assert run.status == pytest.ExitCode.TESTS_FAILED, run.output
    assert run.passed() == [node_id for node_id in everything if "test_unsafe.py" not in node_id]
