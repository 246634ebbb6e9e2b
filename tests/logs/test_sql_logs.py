import csv
import json

import pytest

from racekit.findings import ExitStatus
from racekit.logs import analyze, files
from tests.logs.loaded import RECORDED, events, write

DESTINATIONS = [RECORDED / f"postgresql.{suffix}" for suffix in ("log", "csv", "json")]
NOON = 1_767_268_800_000_000
STATEMENTS = {
    'SELECT * FROM "shop_order" WHERE "shop_order"."id" = 7 LIMIT 21': "order=7",
    "select * from public.line_items i where i.paid and i.id = 8": "line_item=8",
    "/* app */ SELECT 1 FROM orders WHERE (id IN (9))": "order=9",
    "SELECT 1 FROM orders WHERE id IN (9, 10)": "order=",
    "SELECT 1 FROM orders WHERE user_id = 9": "order=",
    "SELECT 1 FROM orders WHERE id = 9 OR id = 10": "order=",
    "SELECT 1 FROM orders JOIN users ON true WHERE users.id = 9": "order=",
    "UPDATE orders SET note = 'x WHERE id = 3 ' WHERE id = 4": "order=4",
    "INSERT INTO users (name, id) VALUES (lower('a, b'), 5)": "user=5",
    "INSERT INTO users (id) VALUES (5), (6)": "user=",
    f"DELETE FROM users WHERE id = '{'a' * 32}'::uuid": "user=aaaaaaaa-aaaa-aaaa-aaaa-" + "a" * 12,
}


def server_log(tmp_path, messages, prefix="2026-01-01 12:00:00.000 UTC [7] "):
    return write(tmp_path / "server.log", (prefix + message for message in messages))


@pytest.mark.parametrize("block_size", [None, 2000])
@pytest.mark.parametrize("paths", [*([path] for path in DESTINATIONS), DESTINATIONS])
def test_a_real_servers_log_in_three_modes(paths, block_size, monkeypatch):
    if block_size:
        monkeypatch.setattr(files, "_BLOCK_CHARACTERS", block_size * len(paths))
    session = [
        *[("begin", None), ("write", "order="), ("write", "order=7"), ("commit", None)],
        *[("begin", None), ("write", "order=7"), ("commit", None)],
        *[("begin", None), ("rollback", None)],
    ]
    found = events("kind, entity, ahead", *paths)
    assert found == [(*event, ahead) for ahead in (True, False, True) for event in session]


@pytest.mark.parametrize("path", DESTINATIONS)
def test_every_line_of_a_servers_log_is_understood(path):
    analysis = analyze([path])
    assert analysis.lines_understood == analysis.lines


@pytest.mark.parametrize("delimiter", ",;\t")
def test_csvlog_with_any_delimiter_and_statements_that_look_like_records(tmp_path, delimiter):
    statement = "UPDATE orders -- paid; sent\nSET note = '\n1,a,2.5,3,\"b\"\n\n' WHERE id = 4"
    with (RECORDED / "postgresql.csv").open() as file:
        row = next(row for row in csv.reader(file) if row[13] == "statement: BEGIN")
    with (tmp_path / "saved.csv").open("w") as file:
        rows = [row, [*row[:13], f"statement: {statement}", *row[14:]]]
        csv.writer(file, delimiter=delimiter).writerows(rows)
    found = events("kind, entity, actor_guess, stamp IS NULL", tmp_path / "saved.csv")
    assert found == [("begin", None, None, False), ("write", "order=4", None, False)]


def test_a_chained_rollback_begins_the_next_transaction(tmp_path):
    statements = ["BEGIN", "ROLLBACK AND CHAIN", "ROLLBACK /* back to start */"]
    log = server_log(tmp_path, (f"LOG:  statement: {text}" for text in statements))
    assert events("kind", log) == [("begin",), ("rollback",)] * 2


def test_a_commit_that_django_had_to_roll_back_is_no_commit(tmp_path):
    lines = (
        f"2026-01-01 12:00:00,000 1 140 (0.000) {statement}; args=None; alias=default"
        for statement in ("BEGIN", "COMMIT", "ROLLBACK", "BEGIN", "COMMIT")
    )
    found = events("kind", write(tmp_path / "django.log", lines))
    assert found == [("begin",), ("rollback",), ("begin",), ("commit",)]


def test_a_statement_names_a_row_only_when_it_can_be_no_other(tmp_path):
    log = server_log(tmp_path, (f"LOG:  statement: {text}" for text in STATEMENTS))
    assert [entity.removeprefix("shop_") for (entity,) in events("entity", log)] == list(
        STATEMENTS.values()
    )


@pytest.mark.parametrize(
    "prefix",
    [
        "2026-01-01 12:00:00 UTC:10.0.0.1(5{n}):shop@shop:[{pid}]:",
        "2026-01-01 13:00:00.000 CET [{pid}]: [{n}-1] user=shop,db=shop,app=[unknown] ",
        "2026-01-01 12:00:00 UTC [{pid}-{n}] shop@shop ",
        "1767268800.000 6b35f6f0.{pid:x} {n} ",
        "time=2026-01-01 09:00:00.000 -03, pid={pid} ",
    ],
)
def test_usual_prefixes_give_the_time_and_the_backend(tmp_path, prefix):
    lines = (
        prefix.format(pid=pid, n=n) + "LOG:  statement: BEGIN" for n, pid in enumerate([71, 72, 71])
    )
    first, second, third = events("stamp, actor", write(tmp_path / "server.log", lines))
    assert first == third != second
    assert first[0] == NOON


@pytest.mark.parametrize(
    ("messages", "ending"),
    [
        (["ERROR:  no", "LOG:  statement: ROLLBACK TO a", "LOG:  statement: COMMIT"], "commit"),
        (["LOG:  statement: COMMIT", "ERROR:  no", "STATEMENT:  COMMIT"], "rollback"),
        (["FATAL:  terminating connection"], "rollback"),
    ],
)
def test_how_errors_end_a_transaction(tmp_path, messages, ending):
    log = server_log(tmp_path, ["LOG:  statement: BEGIN", *messages])
    assert [kind for (kind,) in events("kind", log) if kind in {"commit", "rollback"}] == [ending]


def test_a_server_log_alone_is_inconclusive(tmp_path):
    steps = [
        (1, "BEGIN"),
        (1, "UPDATE orders SET paid = true WHERE id = 1"),
        (2, "SELECT * FROM orders WHERE id = 1"),
        (1, "COMMIT"),
        (2, "SELECT * FROM orders WHERE id = 1"),
    ]
    lines = (
        f"2026-01-01 12:00:00.{n}00 UTC [{pid}] LOG:  statement: {text}"
        for n, (pid, text) in enumerate(steps)
    )
    analysis = analyze([write(tmp_path / "server.log", lines)])
    assert (analysis.findings, analysis.exit_status) == ([], ExitStatus.INCONCLUSIVE)
    (notice,) = analysis.notices
    assert "1 read of a row" in notice
    assert "worker's log" in notice


@pytest.mark.parametrize(
    "layout",
    [
        "{time} DEBUG {pid} 140 django.db.backends {message}",
        "[DEBUG] {time} utils.py:{line} [pid={pid} Thread-1] {message}",
        None,
    ],
)
def test_djangos_log_in_any_format(tmp_path, layout):
    records = [
        (1, "(0.000) BEGIN; args=None; alias=default"),
        (2, '(0.002) SELECT 1\nFROM "shop_order"\nWHERE "id" = 3; args=(3,); alias=default'),
        (1, "(0.001) COMMIT; args=None; alias=default"),
    ]
    time = "2026-01-01 12:00:00,000"
    lines = [
        layout.format(time=time, pid=pid, line=line, message=message)
        if layout
        else json.dumps({"asctime": time, "process": pid, "thread": 140, "message": message})
        for line, (pid, message) in enumerate(records)
    ]
    cut = f'{time} DEBUG 2 140 (0.001) SELECT 1 FROM "shop_order" WHERE "id" = 10'
    found = events("kind, entity, stamp, actor", write(tmp_path / "django.log", [*lines, cut]))
    assert [event[:3] for event in found] == [
        ("begin", None, NOON),
        ("read", "order=3", NOON),
        ("commit", None, NOON),
    ]
    assert found[0][3] == found[2][3] != found[1][3]
