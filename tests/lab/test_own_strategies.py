import textwrap

import pytest

from racekit.lab import scripts
from racekit.lab.scenario import ScriptError
from racekit.lab.strategies import strategies_for


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def __init__(self, size): pass", "creating Mine: TypeError"),
        ("async def enqueue(self, call): call.publish()", "enqueue must be a plain function"),
        ("def before_job(self, call, job, attempt): yield", "before_job must be a plain function"),
        ("tables = 'jobs'", "tables must be a tuple"),
        ("polled_by = 'wroker'", "polled_by must be"),
        ("polled_by = 'worker'", "needs a job table"),
        ("polled_by, tables = 'worker', ['jobs']", "needs a method poll"),
    ],
)
def test_a_mistake_is_named(tmp_path, monkeypatch, body, message):
    monkeypatch.syspath_prepend(tmp_path)
    strategy = f"import racekit\nclass Mine(racekit.Strategy):\n    name = 'mine'\n    {body}\n"
    path = tmp_path / "mine.py"
    path.write_text(scripts.bundled()["checkout"].read_text() + strategy)
    with pytest.raises(ScriptError, match=message):
        strategies_for(scripts.load(str(path)))


def explore_mine(shop, body, **options):
    strategy = "import racekit\nclass Mine(racekit.Strategy):\n    name = 'mine'\n"
    experiment = shop(extra=strategy + textwrap.indent(textwrap.dedent(body), "    "), **options)
    return experiment.explore(strategies_for(experiment.env.script)["mine"])


JOB_TABLE = """
    polled_by, tables = "worker", ("jobs",)

    def install(self, db):
        db.execute("CREATE TABLE jobs (message text)")

    def enqueue(self, call):
        with call.storing(call.db):
            call.db.execute("INSERT INTO jobs VALUES (%s)", [call.message])

    def poll(self, poller):
        with poller.db.transaction():
            row = poller.db.execute("SELECT message FROM jobs FOR UPDATE SKIP LOCKED").fetchone()
            if row:
                poller.db.execute("DELETE FROM jobs")
        if row:
            poller.perform(row[0])
        return bool(row)
"""


@pytest.mark.parametrize(("lock", "found"), [(" FOR UPDATE SKIP LOCKED", []), ("", ["duplicate"])])
def test_workers_race_for_the_rows_of_a_table_that_a_strategy_installs(shop, lock, found):
    outcome = explore_mine(shop, JOB_TABLE.replace(" FOR UPDATE SKIP LOCKED", lock))
    assert (outcome.anomalies, outcome.exhausted) == (found, True)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("def enqueue(self, call): call.publish(delay='60')", r"shop.py:\d+: delay is a number"),
        ("def enqueue(self, call): call.publish(delay=-1)", "delay is a number"),
        (JOB_TABLE.replace('("jobs",)', '("jbos",)'), "mine names 'jbos' in tables"),
        (JOB_TABLE.replace("row[0]", "row[1]"), r"shop.py:\d+: .* poll failed: IndexError"),
        (JOB_TABLE.replace("row[0]", "row"), "no job has the message"),
    ],
    ids=["text delay", "negative delay", "missing table", "poll raises", "wrong message"],
)
def test_a_mistake_that_shows_in_a_run_is_the_scripts(shop, body, message):
    with pytest.raises(ScriptError, match=message):
        explore_mine(shop, body)
