import pytest


def test_the_report_fits_one_narrow_screen_and_names_both_ends(racekit):
    done = racekit("run", "checkout")
    assert done.returncode == 1
    lines = done.stdout.splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 38
    assert "\x1b" not in done.stdout
    assert "SELECT status" in next(line for line in lines if line.startswith(">>"))
    for part in "early, effect missing", "checkout.py:15", "checkout.py:23", "Exhaustive search":
        assert part in done.words


def test_json_replay_trace_and_analysis_agree(racekit):
    found = racekit("run", "checkout", "--strategy", "delay", "--json").json
    assert (found["schema"], found["exhausted"], found["anomalies"]) == (1, True, ["early"])
    token = found["findings"][0]["replay"]
    again = racekit("run", "checkout", "--replay", token, "--trace", "t.jsonl", "--json").json
    assert (again["strategy"], again["timeline"]) == ("delay", found["timeline"])
    (finding,) = racekit("analyze", "t.jsonl", "--json").json["findings"]
    assert (finding["kind"], finding["certainty"]) == ("early", "proven")
    assert finding["effect_lost"] is True


@pytest.mark.parametrize(
    ("arguments", "status"),
    [
        ("checkout --strategy after-commit", 0),
        ("locking-worker", 0),
        ("checkout --expect early", 0),
        ("checkout --expect phantom", 1),
        ("bulk-import --max-schedules 1", 3),
        ("checkout --strategy after-commit --free 3", 3),
    ],
)
def test_exit_status(racekit, arguments, status):
    assert racekit("run", *arguments.split()).returncode == status


def test_free_runs_count_every_run(racekit):
    found = racekit("run", "checkout", "--free", 5, "--pause", "before-commit=5ms", "--json").json
    assert (found["schedules"], found["exhausted"]) == (5, False)
    assert sum(found["counts"].values()) == 5
    assert set(found["counts"]) <= {"early", "latent"}


def test_step_waits_for_keys_and_offers_psql(racekit):
    done = racekit("run", "checkout", "--step", stdin="\n\nc\n")
    assert "psql" in done.stderr
    assert "10 request COMMIT" in " ".join(done.stderr.split())
    assert done.returncode == 1


def test_new_writes_a_script_that_shows_the_bug_and_overwrites_nothing(racekit, tmp_path):
    assert racekit("new", "mine.py").returncode == 0
    script = tmp_path / "mine.py"
    script.write_text(script.read_text() + "print('[bold]noise')\n")
    assert racekit("run", "mine.py", "--json").json["anomalies"] == ["early"]
    assert racekit("new", "mine.py").returncode == 2
    assert "noise" in script.read_text()


def test_list(racekit):
    done = racekit("list")
    assert "stale-update A price is cut" in done.words
    assert "after-commit" in done.words


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("def approve(db, enqueue):", "def approve(db, enqueue)", "mine.py:15: syntax error"),
        ("CREATE TABLE invoices", "CREATE TABEL invoices", "the setup SQL failed"),
        (
            "UPDATE invoices",
            "UPDATE bills",
            "mine.py:17: bad SQL: UndefinedTable",
        ),
        ("enqueue(send_invoice, 1)", "pass", "the request enqueued no job"),
        ("enqueue(send_invoice, 1)", "enqueue(print, 1)", "mine.py:18: enqueue needs a function"),
        ("enqueue(send_invoice, 1)", "enqueue(send_invoice, 'x')", "A job's first argument"),
        ('to="approved"', 'to="aproved"', "that row stayed status=approved and status=draft"),
        ('key="invoice_id"', 'key="bill"', "the depends_on or effects of send_invoice do not fit"),
        ('Sent("mail")', 'Sent("post")', 'does not have the effect "post"'),
        ("query, [invoice_id]", "query, [nope]", "failed even after the commit: NameError"),
        ("@scenario.request", "", "has no request"),
    ],
)
def test_a_broken_script_gets_a_clear_message(racekit, tmp_path, old, new, message):
    racekit("new", "mine.py")
    script = tmp_path / "mine.py"
    script.write_text(script.read_text().replace(old, new))
    done = racekit("run", "mine.py")
    assert message in done.words
    assert done.returncode == 2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("chekout", "Did you mean checkout?"),
        ("missing.py", "there is no file missing.py"),
        ("checkout --strategy after_commit", "Did you mean after-commit?"),
        ("checkout --fault fire", "Choose from: none, rollback"),
        ("checkout --replay 7", "is not a replay token"),
        ("checkout --replay 1.delay.none.rc.a1.000000 --strategy retry", "is for --strategy delay"),
        ("checkout --pause commit=soon", "as in before-commit=50ms"),
    ],
)
def test_bad_usage(racekit, arguments, message):
    done = racekit("run", *arguments.split())
    assert message in done.words
    assert done.returncode == 2


def test_an_unreachable_server_is_named_without_its_password(racekit, tmp_path):
    done = racekit("run", "checkout", "--dsn", f"host={tmp_path} user=me password=hunter2")
    assert done.returncode == 2
    assert str(tmp_path) in done.stderr
    assert "hunter2" not in done.words
