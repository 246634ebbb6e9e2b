"""Turning the guard on in a project: modes, the baseline, allowances, exports and fixtures."""

import json
import os
import shutil
import subprocess
import sys
import textwrap

import pytest

FILES = {
    "pyproject.toml": """
        [tool.pytest.ini_options]
        pythonpath = ["."]
        [tool.racekit]
        enqueue = ["shop.enqueue"]
    """,
    "shop.py": """
        import contextlib, sqlite3

        db = sqlite3.connect(":memory:")
        db.execute("CREATE TABLE orders (id int)")

        def enqueue(job, *args):
            pass

        def notify():
            with contextlib.suppress(Exception):
                enqueue("send_receipt", 1)

        def checkout():
            db.execute("INSERT INTO orders VALUES (1)")
            notify()
            db.commit()

        def refund():
            db.execute("DELETE FROM orders WHERE id = 0 OR 1")
            db.execute("INSERT INTO orders VALUES (2)")
            notify()
            db.commit()

        def careful(fail=False):
            db.execute("INSERT INTO orders VALUES (3)")
            if fail:
                return db.rollback()
            db.commit()
            enqueue("send_receipt", 3)
    """,
    "test_shop.py": """
        import pytest, racekit, shop

        def test_checkout():
            shop.checkout()

        def test_nothing():
            pass
    """,
}


class Project:
    def __init__(self, root):
        self.root = root

    def append(self, name, text):
        with (self.root / name).open("a") as file:
            file.write(textwrap.dedent(text))

    def replace(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))
        # Python trusts its bytecode if the source has the same size and second.
        shutil.rmtree(self.root / "__pycache__", ignore_errors=True)

    def python(self, *arguments, **environment):
        done = subprocess.run(
            [sys.executable, *arguments],
            cwd=self.root,
            env=os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"} | environment,
            capture_output=True,
            text=True,
        )
        done.words = " ".join((done.stdout + done.stderr).split())
        return done

    def pytest(self, *arguments, **environment):
        plugins = ["-p", "racekit.testing.plugin", "-p", "no:cacheprovider"]
        return self.python("-m", "pytest", *plugins, *arguments, **environment)

    def json(self, name="out.json"):
        return json.loads((self.root / name).read_text())


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    for name, text in FILES.items():
        project.append(name, text)
    return project


REFUND = "\ndef test_refund():\n    shop.refund()\n"


def test_unless_asked_for_it_loads_nothing(project):
    project.append(
        "test_shop.py",
        """
        def test_modules():
            import sys
            loaded = {name for name in sys.modules if name.startswith("racekit")}
            entry = {"racekit.testing.plugin", "racekit.testing.options"}
            assert loaded == {"racekit", "racekit.testing", *entry}
        """,
    )
    done = project.pytest()
    assert done.returncode == 0, done.stdout
    assert "enqueue" not in done.stdout


def test_a_configuration_key_turns_it_on_and_report_mode_fails_nothing(project):
    project.replace("pyproject.toml", "pythonpath", "racekit = true\npythonpath")
    done = project.pytest()
    assert "1 failed, 1 passed" in done.words
    assert "1 enqueue seen (shop.enqueue 1): 1 finding\n" in done.stdout
    done = project.pytest("--racekit-mode", "report")
    assert (done.returncode, "1 finding" in done.words) == (0, True)


def test_seeing_no_enqueue_is_inconclusive(project):
    done = project.pytest("-k", "nothing", "--racekit-json", "out.json")
    assert "inconclusive: 0 enqueues seen" in done.words
    assert project.json()["inconclusive"] is True


def test_the_baseline_survives_moved_lines_but_not_a_new_path(project):
    assert project.pytest("--racekit-update-baseline").returncode == 0
    project.replace("shop.py", "def enqueue", "\n\n# moved\ndef enqueue")
    project.append("test_shop.py", REFUND)
    done = project.pytest("--racekit")
    assert "FAILED test_shop.py::test_refund" in done.words
    assert "1 new finding, 1 in the baseline" in done.words


def test_an_entry_is_not_seen_safe_through_another_caller(project):
    project.append(
        "shop.py",
        """
        def announce():
            notify()

        def in_a_transaction():
            db.execute("INSERT INTO orders VALUES (4)")
            announce()
            db.commit()
        """,
    )
    project.append(
        "test_shop.py",
        """
        def test_safely():
            shop.announce()

        def test_unsafely():
            shop.in_a_transaction()
        """,
    )
    project.pytest("--racekit-update-baseline")
    project.replace("test_shop.py", "shop.in_a_transaction()", "pytest.skip()")
    done = project.pytest("--racekit-update-baseline")
    assert "not reached: send_receipt in shop.py::notify, from shop.py::announce" in done.words
    assert len(project.json("racekit-baseline.json")["findings"]) == 2


def test_only_a_complete_run_prunes_the_baseline(project):
    project.append("test_shop.py", REFUND)
    project.pytest("--racekit-update-baseline")
    project.replace(
        "shop.py", '(1)")\n    notify()\n    db.commit()', '(1)")\n    db.commit()\n    notify()'
    )
    done = project.pytest("--racekit-update-baseline", "test_shop.py::test_checkout")
    assert "seen safe: send_receipt in shop.py::notify, from shop.py::checkout" in done.words
    assert "not reached: send_receipt in shop.py::notify, from shop.py::refund" in done.words
    assert len(project.json("racekit-baseline.json")["findings"]) == 2
    project.pytest("--racekit-update-baseline")
    (entry,) = project.json("racekit-baseline.json")["findings"]
    assert entry["caller"] == "shop.py::refund"


@pytest.mark.parametrize(
    ("conftest", "arguments"),
    [
        ("", ["--setup-only"]),
        ("import sys; sys.modules['absent'] = None", []),
        (
            """
            def pytest_collection_modifyitems(config, items):
                config.hook.pytest_deselected(items=[items.pop()])
            """,
            ["-p", "xdist.plugin", "-n", "1"],
        ),
    ],
    ids=["no test is called", "a module is skipped", "a worker deselects"],
)
def test_an_update_keeps_what_the_run_left_out(project, conftest, arguments):
    (project.root / "racekit-baseline.json").write_text(baseline_of("shop.py::refund"))
    project.append("absent.py", "")
    project.append("test_so_on.py", "import pytest, shop\npytest.importorskip('absent')" + REFUND)
    project.append("conftest.py", conftest)
    done = project.pytest("--racekit-update-baseline", *arguments)
    assert "0 removed. Kept 1 not found" in done.words


def baseline_of(caller):
    path = {"job": "send_receipt", "function": "shop.py::notify", "caller": caller}
    return json.dumps({"version": 1, "findings": [path | {"opened_by": caller}]})


def test_naming_a_baseline_turns_the_guard_on(project):
    project.append("known.json", baseline_of("shop.py::refund"))
    assert "1 failed" in project.pytest("--racekit-baseline", "known.json").words


def test_an_option_that_lacks_its_value_costs_no_source_file(project):
    source = (project.root / "test_shop.py").read_text()
    done = project.pytest("--racekit-json", "test_shop.py")
    assert (done.returncode, "Write --racekit-json=FILE" in done.words) == (4, True)
    assert (project.root / "test_shop.py").read_text() == source


def test_a_report_outside_the_project_is_not_taken_for_the_project(project, tmp_path_factory):
    report = tmp_path_factory.mktemp("elsewhere") / "report.json"
    assert "1 failed" in project.pytest("--racekit-json", str(report)).words
    done = project.pytest("--racekit-json", str(report))
    assert (done.returncode, "with the equals sign" in done.words) == (4, True)


def test_a_version_1_baseline_opens_as_windows_saves_it(project):
    saved = """\ufeff{"version": 1, "findings": [\r
      {"job": "send_receipt", "function": "shop.py::notify", "caller": "shop.py::checkout",\r
       "opened_by": "shop.py::checkout"}]}"""
    (project.root / "racekit-baseline.json").write_bytes(saved.encode())
    assert project.pytest("--racekit").returncode == 0


def test_allowances_by_marker_block_and_configuration(project):
    project.append(
        "test_shop.py",
        """
        @pytest.mark.racekit_allow(reason="by marker")
        def test_marker():
            shop.refund()

        def test_block():
            with racekit.allow("by block", job="send_receipt"):
                shop.refund()

        def test_block_for_another_job():
            with racekit.allow("not this one", job="other"):
                shop.refund()
        """,
    )
    pasted = next(x for x in project.pytest("--racekit").stdout.splitlines() if "allow = " in x)
    project.append("pyproject.toml", pasted.replace("...", "by configuration"))
    done = project.pytest("--racekit-json", "out.json")
    assert "FAILED test_shop.py::test_block_for_another_job" in done.words
    assert "1 failed" in done.words
    reasons = {entry["reason"] for entry in project.json()["allowed"]}
    assert reasons == {"by marker", "by block", "by configuration"}


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("pyproject.toml", "wach = []", "Did you mean watch?"),
        ("racekit-baseline.json", "<<<<<<< HEAD", "cannot read the baseline"),
    ],
)
def test_bad_configuration_is_a_usage_error(project, file, text, message):
    project.append(file, text)
    done = project.pytest("--racekit")
    assert message in done.words
    assert (done.returncode, "Traceback" in done.words) == (4, False)


def test_xdist_gives_the_same_json_and_sarif_points_at_the_line(project):
    project.append("test_shop.py", REFUND + REFUND.replace("test_refund", "test_again"))
    project.pytest("--racekit-json", "out.json", "--racekit-sarif", "out.sarif")
    done = project.pytest("-p", "xdist.plugin", "-n", "2", "--racekit-json", "xdist.json")
    assert "3 failed" in done.words

    def essentials(name):
        found = project.json(name)
        return found["enqueues_seen"], [(f["path"], f["tests"]) for f in found["findings"]]

    assert essentials("xdist.json") == essentials("out.json")
    result = project.json("out.sarif")["runs"][0]["results"][0]
    assert result["locations"][0]["physicalLocation"] == {
        "artifactLocation": {"uri": "shop.py"},
        "region": {"startLine": 12, "startColumn": 9, "endLine": 12, "endColumn": 35},
    }


def test_the_fixtures_work_without_the_flag(project, scratch):
    project.append(
        "conftest.py",
        """
        import pytest, sqlite3, shop

        @pytest.fixture(autouse=True)
        def connection():
            shop.db = sqlite3.connect(":memory:")
            shop.db.execute("CREATE TABLE orders (id int)")
        """,
    )
    project.append(
        "test_shop.py",
        """
        def test_strict(no_enqueue_in_transaction):
            shop.checkout()

        def test_contract_holds(enqueued_jobs):
            shop.careful(fail=True)
            enqueued_jobs.assert_none()
            enqueued_jobs.assert_none_after_rollback()
            shop.careful()
            enqueued_jobs.assert_none_in_transaction()
            enqueued_jobs.assert_after_commit("send_receipt", 3)

        def test_contract_failures_explain_themselves(enqueued_jobs):
            shop.checkout()
            for check, message in [
                (enqueued_jobs.assert_none, r"send_receipt\\(1\\) at shop.py:12"),
                (enqueued_jobs.assert_none_in_transaction, "Written and uncommitted: orders"),
                (lambda: enqueued_jobs.assert_after_commit("send_receipt", 1), "before its"),
                (lambda: enqueued_jobs.assert_after_commit("send_receipt", 2), "queued 0 times"),
                (enqueued_jobs.assert_none_after_rollback, "nothing was rolled back"),
            ]:
                with pytest.raises(AssertionError, match=message):
                    check()

        @pytest.mark.parametrize("turn", [1, 2])
        def test_fresh_database(racekit_postgres, turn):
            with racekit_postgres.connect() as db:
                db.execute("CREATE TABLE once ()")
        """,
    )
    done = project.pytest(RACEKIT_DSN=scratch.conninfo)
    assert "FAILED test_shop.py::test_strict" in done.words
    assert "1 failed, 6 passed" in done.words, done.stdout


STORED_EARLY = """
    import functools, huey, shop

    queue = huey.MemoryHuey()
    job = queue.task(name="job")(lambda: None)
    push = queue.enqueue

    class Client:
        shared = queue.enqueue

        def __init__(self):
            self.own = queue.enqueue

    def closing_over(method):
        return lambda task: method(task)

    client, table = Client(), {"push": queue.enqueue}
    curried, closure = functools.partial(queue.enqueue), closing_over(queue.enqueue)
    Client.shared  # Python caches this lookup.

    def test_each_is_seen(enqueued_jobs):
        for send in (push, Client.shared, client.own, table["push"], curried, closure):
            send(job.s())
        assert len(enqueued_jobs) == len(queue) == 6
"""


def test_the_fixtures_see_methods_that_were_bound_at_import(project):
    project.append("test_shop.py", STORED_EARLY)
    done = project.pytest()
    assert "3 passed" in done.words, done.stdout


def test_a_method_out_of_reach_stops_only_the_tests_that_rely_on_seeing_it(project):
    project.append("test_shop.py", STORED_EARLY)
    project.append(
        "test_shop.py",
        """
        hidden = (queue.enqueue,)

        def test_strict(no_enqueue_in_transaction):
            pass

        def test_block():
            with racekit.no_enqueue_in_transaction():
                pass
        """,
    )
    done = project.pytest()
    assert "1 failed, 2 passed, 2 errors" in done.words, done.stdout
    assert "Huey.enqueue was stored before racekit could watch it" in done.words


def test_sql_huey_commits_with_the_database_that_it_was_given(project):
    pytest.importorskip("peewee")
    project.append(
        "test_table.py",
        """
        from unittest import mock
        import peewee, pytest
        from huey.contrib.sql_huey import SqlHuey

        @pytest.mark.parametrize("mode", ["real", "immediate", "mocked"])
        @pytest.mark.parametrize("place", ["own", "other"])
        def test_order(tmp_path, place, mode):
            databases = {n: peewee.SqliteDatabase(tmp_path / n) for n in ("own", "other")}
            queue = SqlHuey(database=databases[place], immediate=mode == "immediate")
            job, db = queue.task()(print), databases["own"]
            db.execute_sql("CREATE TABLE orders (id int)")
            wraps = None if mode == "mocked" else queue.enqueue
            with mock.patch.object(queue, "enqueue", wraps=wraps), db.atomic():
                db.execute_sql("INSERT INTO orders VALUES (1)")
                job(1)
                job.schedule((2,), delay=1)
        """,
    )
    done = project.pytest("--racekit", "test_table.py")
    assert "3 failed, 3 passed" in done.words, done.stdout
    assert done.words.count("FAILED test_table.py::test_order[other-") == 3


def test_any_code_can_use_the_context_manager(project):
    code = "import racekit\nwith racekit.no_enqueue_in_transaction():\n import shop; shop.{}()"
    assert project.python("-c", code.format("careful")).returncode == 0
    done = project.python("-c", code.format("checkout"))
    assert "UnsafeEnqueueError: latent: send_receipt is published before" in done.words


@pytest.mark.parametrize("parallel", ["1", "2"])
def test_manage_py_test(project, parallel):
    project.append(
        "settings.py",
        """
        import multiprocessing, os
        multiprocessing.set_start_method(os.environ.get("START_METHOD", "fork"), force=True)
        DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
        INSTALLED_APPS = ["django.contrib.contenttypes"]
        TEST_RUNNER = "racekit.testing.django.GuardRunner"
        """,
    )
    (project.root / "test_shop.py").write_text(
        textwrap.dedent("""
        import shop
        from django.contrib.contenttypes.models import ContentType
        from django.db import transaction
        from django.test import TestCase

        class Unsafe(TestCase):
            def test_it(self):
                with transaction.atomic():
                    ContentType.objects.create(model="a")
                    shop.notify()

        class Safe(TestCase):
            def test_it(self):
                ContentType.objects.create(model="a")
                shop.notify()
        """)
    )
    command = ["-m", "django", "test", "--settings", "settings", "--parallel", parallel]
    command += ["--racekit-html", "report.html"]
    done = project.python(*command, "--racekit-mode", "report", "--racekit-json", "out.json")
    assert (done.returncode, "2 enqueues seen" in done.words) == (0, True), done.stderr
    assert [finding["tests"] for finding in project.json()["findings"]] == [
        ["test_shop.Unsafe.test_it"]
    ]
    (project.root / "racekit-baseline.json").write_text(baseline_of("shop.py::refund"))
    if parallel == "1":
        done = project.python(*command, "--racekit-update-baseline", "--pattern", "none*.py")
        assert "0 removed. Kept 1 not found" in done.words
    done = project.python(*command, START_METHOD="spawn")
    assert "FAILED (failures=1)" in done.words, done.stderr
    assert "Not observed" not in done.words
    assert "send_receipt is published before" in (project.root / "report.html").read_text("utf-8")
