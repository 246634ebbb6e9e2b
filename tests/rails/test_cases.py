"""The cases in projects/shop, each of which says what racekit should make of its jobs."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import pytest

from racekit import logs
from tests.environments import environment_for
from tests.rails.ruby import SHOP, analyze, recorded, ruby, with_recorder

pytestmark = pytest.mark.xdist_group("rails")
POSTGRESQL, SQLITE = {"adapter": "postgresql"}, {"adapter": "sqlite3", "database": "shop.sqlite3"}


class Run(NamedTuple):
    folder: Path
    log: Path
    reports: dict[str, dict]
    warnings: str

    def lines(self):
        """The recorder's, for each case."""
        _, *parts = re.split(r"case: (.*)", self.log.read_text(errors="replace"))
        return {name: recorded(text) for name, text in zip(parts[::2], parts[1::2], strict=True)}

    def expected(self):
        assert self.reports
        return {name: report["expected"] for name, report in self.reports.items()}

    def verdicts(self):
        analysis = logs.analyze([self.log], logs.AnalysisOptions(list_undecided=True))
        words = {job.job_id: "undecided" for job in analysis.undecided_jobs}
        for one in analysis.findings:
            kind = one.kind if one.at_risk else "cleared"
            doubt = None if one.certainty == "proven" else one.certainty
            row = one.entity and one.entity.partition("=")[0]
            words[one.job_id] = " ".join(filter(None, [kind, row, doubt]))
        return {
            name: [words.get(line["job_id"], "safe") for line in only("published", lines)]
            for name, lines in self.lines().items()
        }


def only(event, lines):
    return [line for line in lines if line["event"] == event]


def run(folder, environment, database, script="lib/cases.rb", env="production", **settings):
    with_recorder(SHOP, folder)
    settings |= {"PRIMARY": json.dumps(database), "RAILS_ENV": env}
    done = ruby(folder, environment | settings, script)
    reports = map(json.loads, re.findall(r"^report: (.*)", done.stdout, re.M))
    by_name = {each["name"]: each for each in reports}
    return Run(folder, folder / "log" / f"{env}.log", by_name, done.stderr)


@pytest.fixture(scope="module")
def on_postgres(server, redis_url, tmp_path_factory):
    def start(**settings):
        with server.scratch() as scratch:
            environment = environment_for(scratch) | {"REDIS_URL": redis_url}
            database = POSTGRESQL | {"database": environment["PGDATABASE"]}
            return run(tmp_path_factory.mktemp("shop"), environment, database, **settings)

    return start


@pytest.fixture(scope="module")
def production(on_postgres):
    return on_postgres()


@pytest.fixture(scope="module")
def suite(on_postgres):
    return on_postgres(script="test/cases_test.rb", env="test", RACEKIT_MODE="unsafe")


def test_verdicts_on_postgresql(production):
    assert production.verdicts() == production.expected()


def test_verdicts_on_sqlite_among_debug_lines(redis_url, tmp_path):
    done = run(tmp_path, os.environ | {"REDIS_URL": redis_url}, SQLITE, LOG_LEVEL="debug")
    assert done.verdicts() == done.expected()
    text = done.log.read_text(errors="replace")
    sources_of_queries = "".join(re.findall("↳.*", text))
    assert "lib/cases.rb" in sources_of_queries
    assert "racekit.rb" not in sources_of_queries
    assert text.index('"event":"setup"') < text.index("Enqueued")


def test_verdicts_on_mysql_at_the_level_error(mariadb, redis_url, tmp_path):
    database = mariadb | {"adapter": "mysql2", "username": mariadb["user"]}
    environment = os.environ | {"REDIS_URL": redis_url}
    done = run(tmp_path, environment, database, LOG_LEVEL="error", FIBERS="1")
    assert done.verdicts() == done.expected()


def test_verdicts_in_a_test_suite(suite):
    assert suite.verdicts() == suite.expected()


def test_the_application_sends_the_same_statements_without_it(production, on_postgres):
    without = on_postgres(RACEKIT_MODE="off")
    assert not any(without.lines().values())
    assert without.reports == production.reports


def test_the_mode_unsafe_logs_the_same_unsafe_jobs_and_counts_the_rest(on_postgres):
    done = on_postgres(RACEKIT_MODE="unsafe", RACEKIT_PER_MINUTE="1000")
    unsafe = {name: [v for v in all_ if v != "safe"] for name, all_ in done.expected().items()}
    lines = recorded(done.log.read_text())

    def kinds(cases):
        return {
            name: [re.sub("early|cleared", "latent", verdict.split()[0]) for verdict in verdicts]
            for name, verdicts in cases.items()
        }

    assert kinds(done.verdicts()) == kinds(unsafe)
    safe = sum(verdicts.count("safe") for verdicts in done.expected().values())
    assert sum(line["jobs"] for line in only("safe", lines)) == safe
    assert not only("start", lines)


def test_it_logs_no_value_and_meets_no_error(production, suite):
    lines = recorded(production.log.read_text()) + recorded(suite.log.read_text())
    assert not re.search("hunter2|paid|pending|SELECT|example.com", json.dumps(lines))
    assert {problem for line in lines for problem in line.get("problems", ())} == {
        "a transaction called a database function, which may have written",
        "an adapter wrote to outgoing. If that row is the job, add the table to JOB_TABLES",
    }


@pytest.mark.parametrize(
    ("case", "outcome", "error"),
    [
        ("update", "done", None),
        ("after_create", "failed", "ActiveRecord::RecordNotFound"),
        ("retry_on", "retry", "ActiveRecord::RecordNotFound"),
        ("discard_on", "raised", "ActiveRecord::RecordNotFound"),
        ("GlobalID of a subclass", "failed", "ActiveJob::DeserializationError"),
    ],
)
def test_how_a_job_ended(production, case, outcome, error):
    (finish,) = only("finish", production.lines()[case])
    told = finish["outcome"], finish.get("detail"), finish.get("state")
    assert told == (outcome, error, error and "missing")


def test_an_enqueue_that_raised_is_not_published(production):
    (line,) = only("enqueue-requested", production.lines()["the queue is down"])
    assert (line["outcome"], line["detail"]) == ("raised", "RemoteAdapter::Outage")


def test_an_enqueue_names_its_source(suite):
    source = (SHOP / "lib" / "shop.rb").read_text().splitlines()
    (line,) = only("published", suite.lines()["test adapter"])
    enqueue = source.index("    block_given? ? yield : OrderJob.perform_later(order.id)") + 1
    opened = source.index("  def self.pay!(order, &enqueue)") + 2
    assert line == line | {
        "test": True,
        "site": f"lib/shop.rb:{enqueue}",
        "function": "lib/shop.rb::schedule",
        "caller": "lib/shop.rb::pay!",
        "opened_at": f"lib/shop.rb:{opened}",
        "opened_by": "lib/shop.rb::pay!",
    }
    (line,) = only("published", suite.lines()["after_create in a test"])
    assert (line["caller"], line["opened_by"]) == ("a test", "a test")


@pytest.mark.parametrize(
    "case",
    [
        "a transaction in a commit callback",
        "a savepoint's rollback callback",
        "a second database's transaction",
    ],
)
def test_the_transaction_is_found_among_others_on_the_stack(production, case):
    (line,) = only("published", production.lines()[case])
    assert line["opened_by"] == "lib/shop.rb::pay!"


def test_a_suite_fails_until_its_findings_are_in_the_baseline(suite):
    status, found = analyze("log/test.log", folder=suite.folder)
    sites = [json.dumps(finding["site"]) for finding in found["findings"]]
    assert status == 1
    assert len(sites) == len(set(sites))
    assert analyze("log/test.log", "--update-baseline", folder=suite.folder)[0] == 0
    assert analyze("log/test.log", folder=suite.folder)[0] == 0


def test_a_suite_whose_own_transaction_hides_the_applications_is_inconclusive(on_postgres):
    done = on_postgres(script="test/wrapped_test.rb", env="test")
    assert done.verdicts() == done.expected()
    status, found = analyze("log/test.log", folder=done.folder)
    assert status == 3
    assert "joinable: false" in " ".join(found["notices"])


def test_the_rate_limit_is_for_each_line_and_every_job_is_counted(on_postgres):
    done = on_postgres(script="lib/limits.rb", RACEKIT_MODE="unsafe", RACEKIT_PER_MINUTE="3")
    assert [len(verdicts) for verdicts in done.verdicts().values()] == [3, 1, 3, 0, 3]
    lines = recorded(done.log.read_text())
    assert only("dropped", lines)[-1]["total"] == 2 * (20 - 3) + (1200 - 3)
    assert sum(line["jobs"] for line in only("safe", lines)) == 1200


def test_bad_settings_and_bad_loggers_are_warnings(on_postgres):
    done = on_postgres(script="lib/loggers.rb", RACEKIT_MODE="most", RACEKIT_PER_MINUTE="many")
    assert done.verdicts() == done.expected()
    for words in (
        "mode must be",
        "positive number",
        "the level INFO",
        "cannot write to Rails.logger",
    ):
        assert done.warnings.count(words) == 1


def test_the_report_names_a_library_that_it_cannot_see(redis_url, tmp_path):
    script = tmp_path / "with_resque.rb"
    script.write_text('module Resque; end\nrequire "./lib/cases"\n')
    environment = os.environ | {"REDIS_URL": redis_url}
    done = run(tmp_path / "shop", environment, SQLITE, str(script))
    assert any("loads Resque." in notice for notice in logs.analyze([done.log]).notices)
