"""Work that is handed over inside the process, the cache, and what the guard can only name."""

import re

import pytest

from racekit.probes.read_tables import tables_read

pytestmark = pytest.mark.xdist_group("other_ways_out")

READS, PUBLISHES = "reads parcel on another connection", "publishes ship"
LATE = "nothing makes it wait"
HANDOVERS = [
    ("unsafe[thread_reads]", "thread_reads: (thread :=", READS),
    ("unsafe[write_follows]", "write_follows: (timer :=", PUBLISHES),
    ("unsafe[rolled_back]", "rolled_back: pool.submit", f"phantom.*{PUBLISHES}"),
    ("unsafe[pool_maps]", "pool_maps: pool.map", READS),
    ("unsafe[greenlet_reads]", "greenlet_reads: greenlet =", READS),
    ("unsafe[green_thread_reads]", "green_thread_reads: green =", READS),
    ("unsafe[on_a_raw_connection]", "on_a_raw_connection: ship.delay", "crate"),
    ("unsafe_but_late[look]", "thread_runs_on: (thread :=", f"{READS}.*{LATE}"),
    ("unsafe_but_late[publish]", "thread_runs_on: (thread :=", f"{PUBLISHES}.*{LATE}"),
    ("unsafe_but_late[hand_on]", "thread_runs_on: (thread :=", PUBLISHES),
    ("unsafe_thread_of_an_earlier_test", "thread_outlives_its_test: (thread :=", READS),
    ("unsafe_task", "task_reads: task =", READS),
    ("unsafe_executor", "executor_is_not_awaited: future =", PUBLISHES),
    ("unsafe_background", "background_reads: tasks.add_task", READS),
]
CACHED_PAGES = [
    ("unsafe[deletes]", "deletes: cache.delete", "cache.delete"),
    ("unsafe[sets_many]", "sets_many: caches", "cache.set_many"),
    ("unsafe[clears]", "clears: await cache.aclear", "cache.clear"),
    ("unsafe[deletes_in_a_thread]", "in_a_thread: (thread :=", "publishes cache.delete"),
]
NAMED = [("unsafe", "commits_last: tasks.add_task", "greet")]
UNSAFE = {"handovers": HANDOVERS, "cached_pages": CACHED_PAGES, "named_background": NAMED}
NOT_OBSERVED = {
    "handovers": {
        "run_a_program": 'starts a process .* enqueue = ."depot.run_a_program".',
        "send_a_datagram": 'uses a socket .* enqueue = ."depot.send_a_datagram".',
        "call_the_carrier": 'HTTP request .* watch = ."http".',
        "ask_the_carrier": 'HTTP request .* watch = ."http".',
        "connect_bare": "connects with pg8000",
        "add_and_ship": "is a mock",
        "worker_starts_on_first_use": "cannot tell whether that is the commit",
    },
    "cached_pages": {"mails": 'sends mail .* watch = ."mail".'},
}


@pytest.mark.parametrize(
    ("project", "test", "site", "says"),
    [pytest.param(name, *row, id=row[0]) for name, rows in UNSAFE.items() for row in rows],
)
def test_a_finding_is_at_the_applications_line(run_project, project, test, site, says):
    run = run_project(project)
    (node_id,) = run.passed(re.escape(f"test_{test}"))
    (finding,) = run.entries("findings", node_id)
    assert run.source_at(finding["site"]).startswith(site)
    assert re.search(says, " ".join(finding["text"].split()))


@pytest.mark.parametrize("project", UNSAFE)
def test_nothing_else_is_a_finding(run_project, project):
    run = run_project(project)
    assert run.status == 0, run.output
    flagged = {test for finding in run.report["findings"] for test in finding["tests"]}
    assert flagged == set(run.passed(r"test_unsafe\w*"))


@pytest.mark.parametrize("project", NOT_OBSERVED)
def test_what_is_not_judged_is_named_once(run_project, project):
    run, named = run_project(project), []
    for spot in run.report["blind_spots"]:
        place = re.match(r"(\S+):(\d+) ", spot)
        assert place, spot
        function = run.source_at({"file": place[1], "line": int(place[2])}).partition(":")[0]
        assert re.search(NOT_OBSERVED[project].get(function, "^$"), spot), spot
        named.append(function)
    assert sorted(named) == sorted(NOT_OBSERVED[project])


@pytest.mark.parametrize(
    ("sql", "tables"),
    [
        ('SELECT "a"."b" FROM "shop"."Order" AS a JOIN line ON a.van = 1', ("order", "line")),
        ("SELECT van FROM parcel, depot WHERE van IN (SELECT 1 FROM x)", ("parcel", "depot", "x")),
        ("SELECT 'from van' FROM parcel FOR UPDATE OF van", ("parcel",)),
        ("UPDATE parcel SET van = 1", ("parcel",)),
        ("INSERT INTO parcel (van) VALUES (1) ON CONFLICT DO UPDATE SET van = 2", ()),
    ],
)
def test_tables_read(sql, tables):
    assert tables_read(sql, "postgresql") == tables
