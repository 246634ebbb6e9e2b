import csv
import gzip
import json
import os
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from typer.testing import CliRunner

from racekit.cli.commands import app
from racekit.errors import RacekitError
from racekit.findings import Certainty, ExitStatus, Finding, Kind
from racekit.logs import AnalysisOptions, analyze, files
from racekit.logs.analysis import Analysis, Doubt, FileCoverage, LogEvidence
from racekit.logs.options import Selection
from racekit.reports import analysis as report
from racekit.reports import analysis_exports, console
from tests.logs.histories import EARLY, RUN_NEW, analyze_files, trace, verdicts

SAMPLES = Path(__file__).with_name("samples")
SAMPLE = SAMPLES / "causal_plain" / "trace.log"
RAILS = SAMPLES / "rails_debug_text"


def run(*arguments, stdin=b""):
    command = [sys.executable, "-m", "racekit", "analyze", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, check=False)


def invoke(*arguments):
    arguments = ["analyze", *map(str, arguments)]
    return CliRunner().invoke(app, arguments, catch_exceptions=False, env={"COLUMNS": "80"})


@pytest.fixture
def two_races(tmp_path):
    """Order 1 at 10:00 and order 2 at 11:00."""
    path = tmp_path / "two.log"
    path.write_text(
        "".join(
            f"2026-03-01 1{hour}:00:0{second} {line.replace('4821', str(hour + 1))}\n"
            for hour in range(2)
            for second, line in enumerate(SAMPLE.read_text().splitlines())
        )
    )
    return path


def test_json_counts_a_repeated_file_once():
    result = run(SAMPLE, SAMPLE, "--json")
    printed = json.loads(result.stdout)
    assert (result.returncode, printed["schema"]) == (1, 1)
    assert printed["summary"].items() >= {"lines": 6, "lines_understood": 6, "jobs": 1}.items()
    assert printed["findings"] == [
        {
            "kind": "early",
            "certainty": "proven",
            "job": "receipt_job",
            "job_id": None,
            "entity": "order=4821",
            "effect_lost": True,
            "site": None,
            "opened_at": None,
            "at_risk": True,
            "needs": None,
            "trace_id": None,
            "rescued": False,
            "time": None,
            "evidence": [{"file": str(SAMPLE), "line": line} for line in range(1, 7)],
        }
    ]


@pytest.mark.parametrize(("arguments", "encode"), [([], bytes), (["-"], gzip.compress)])
def test_standard_input(arguments, encode):
    result = run(*arguments, "--json", stdin=encode(SAMPLE.read_bytes()))
    assert json.loads(result.stdout)["findings"][0]["evidence"][0] == {"file": "-", "line": 1}


@pytest.mark.parametrize("pattern", ["", "**/production*"])
def test_rotated_files_in_a_directory_or_a_glob(tmp_path, pattern):
    lines = (RAILS / "production.log").read_bytes().splitlines(keepends=True)
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "production.log.2").write_bytes(gzip.compress(b"".join(lines[:200])))
    (tmp_path / "production.log.1").write_bytes(b"".join(lines[200:400]))
    (tmp_path / "production.log").write_bytes(b"".join(lines[400:]))
    (tmp_path / "README").write_text("Logs of the shop.")
    os.mkfifo(tmp_path / "pipe")
    whole = verdicts(analyze([RAILS / "production.log"]))
    assert verdicts(analyze([tmp_path / pattern])) == whole != []


def test_progress_counts_bytes(monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_CHARACTERS", 60_000)
    calls, size = [], (RAILS / "production.log").stat().st_size
    analyze([RAILS / "production.log"], AnalysisOptions(progress=lambda *call: calls.append(call)))
    assert calls[0][0] < size
    assert calls[-1] == (size, size)


def test_progress_bar_is_drawn_on_standard_error(monkeypatch, capsys):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(console, "_QUIET_SECONDS", -1)
    with console.reading() as advance:
        advance(5, 10)
    out, errors = capsys.readouterr()
    assert (out, "Reading" in errors) == ("", True)


def test_report_has_totals_then_examples_then_the_fix_for_its_stack():
    output = invoke(RAILS).stdout
    parts = ["SendReceiptJob", "production.log:", "Fix:", "after_transaction_commit", "understood"]
    assert sorted(parts, key=output.index) == parts
    assert "Django" not in output
    assert "\x1b" not in output
    assert max(len(line) for line in output.splitlines() if "understood" not in line) <= 80


@pytest.mark.parametrize("doubt", Doubt)
def test_every_doubt_is_explained(capsys, doubt):
    report.show(Analysis([FileCoverage("a", 1, 1)], 2, [], [], {doubt: 2}, ["Clock skew."]))
    output = capsys.readouterr().out
    assert "2 jobs undecided: " in output
    assert "Clock skew." in output


@pytest.mark.parametrize(
    ("logs", "advice"),
    [("rails_info", "config.log_level = :debug"), ("django_celery/celery.log", "racekit.record()")],
)
def test_weak_logs_are_told_the_line_that_would_settle_them(logs, advice):
    assert advice in invoke(SAMPLES / logs).stdout


def test_terminal_report_keeps_users_text_as_text(tmp_path):
    path = tmp_path / "it's [red].log"
    path.write_text(SAMPLE.read_text().replace("receipt_job", "job[/b]'"))
    output = " ".join(invoke(path).stdout.split())
    assert "early (proven): job[/b]' for order=4821" in output
    assert "6 of 6 lines understood" in output


@pytest.mark.parametrize(
    ("filters", "entities", "status"),
    [
        (["--since", "2026-03-01 10:30"], ["order=2"], 1),
        (["--until", "2026-03-01T10:00:02Z"], ["order=1"], 1),
        (["--until", "2026-03-01"], ["order=1", "order=2"], 1),
        (["--since", "2026-03-01T10:00Z", "--timezone", "europe/berlin"], ["order=2"], 1),
        (["--entity", "2", "--job", "Receipt_Job"], ["order=2"], 1),
        (["--entity", "order=3"], [], 3),
        (["--job", "mistyped"], [], 3),
        (["--until", "2020-01-01"], [], 3),
    ],
)
def test_filters(two_races, filters, entities, status):
    result = invoke(two_races, "--json", *filters)
    findings = json.loads(result.stdout)["findings"]
    assert ([found["entity"] for found in findings], result.exit_code) == (entities, status)
    assert all(len(found["evidence"]) == 6 for found in findings)


def test_filter_chooses_the_example_and_the_exit_status(two_races):
    assert "receipt_job for order=2" in invoke(two_races, "--entity", "order=2").stdout
    jobs = json.loads((RAILS / "truth.json").read_text())["jobs"]
    safe = next(job for job in jobs if job["scenario"] == "update_after_commit")
    logs = RAILS / "production.log", RAILS / "sidekiq.log"
    assert invoke(*logs, "--job", safe["job_id"]).exit_code == ExitStatus.NOTHING_FOUND


def test_csv_lists_findings_and_may_be_written_again(two_races, tmp_path):
    export = tmp_path / "affected.csv"
    for _ in range(2):
        assert invoke(two_races, "--csv", export).exit_code == 1
    first, _ = csv.DictReader(export.read_text().splitlines())
    assert (first["entity"], first["effect_lost"], first["rescued"]) == ("order=1", "true", "false")
    assert first["evidence"].startswith(f"{two_races}:1 ")


def test_csv_keeps_formulas_as_text():
    time = datetime(2026, 3, 1, tzinfo=UTC)
    finding = Finding(Kind.EARLY, Certainty.LIKELY, "=SUM(1,2)", LogEvidence(time=time), "@a", "+b")
    _, row = csv.reader(analysis_exports.as_csv([finding]).splitlines())
    assert row[:3] == ["'=SUM(1,2)", "'@a", "'+b"]


def test_init_drafts_a_mapping_that_is_then_used_and_never_overwritten(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = SAMPLES / "structlog_causal"
    result = invoke(log, "--init")
    assert (result.exit_code, "task_started" in result.stdout) == (0, True)
    assert "http_status" not in result.stdout
    assert "racekit-mapping.toml" in invoke(log).stdout
    Path("racekit-mapping.toml").write_text("# mine")
    with pytest.raises(RacekitError, match="left as it is"):
        invoke(log, "--init")
    assert Path("racekit-mapping.toml").read_text() == "# mine"


@pytest.mark.parametrize(("paths", "error"), [(["absent.log"], b"cannot read"), ([], b"no input")])
def test_bad_input_exits_2_without_a_traceback(paths, error):
    result = run(*paths)
    assert (result.returncode, result.stdout) == (2, b"")
    assert result.stderr.startswith(b"racekit: " + error)


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        (["hollow"], "holds no logs"),
        (["*.absent"], "no file matches"),
        (["cut.gz"], "gzip -dc"),
        (["-", "-"], "only once"),
        (["a.log", "--since", "lunch"], "is not a time"),
        (["a.log", "--since", "1h", "--until", "2h"], "Swap them"),
        (["a.log", "--timezone", "Mars"], "no time zone"),
        (["a.log", "--mapping", "absent.toml"], "absent.toml"),
        (["a.log", "--csv", "hollow"], "a file's name"),
        (["--csv", "a.log", "cut.gz"], "would overwrite"),
    ],
)
def test_bad_usage_says_what_to_do(tmp_path, monkeypatch, arguments, advice):
    monkeypatch.chdir(tmp_path)
    Path("hollow").mkdir()
    Path("a.log").write_bytes(SAMPLE.read_bytes())
    Path("cut.gz").write_bytes(gzip.compress(SAMPLE.read_bytes())[:-20])
    with pytest.raises(RacekitError, match=advice):
        invoke(*arguments)


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (b"", "empty"),
        (b"\n \n", "empty"),
        (gzip.compress(b"", mtime=0), "empty"),
        (b"\x1f\x8b\0\xff=", "binary"),
        (SAMPLE.read_text().encode("utf-16"), "binary"),
        (b"a=b", "unrecognised"),
    ],
    ids=["nothing", "blank", "gzip", "binary", "utf-16", "pairs"],
)
def test_unusable_file_is_never_clean(tmp_path, content, problem):
    safe, unusable = tmp_path / "safe", tmp_path / "unusable"
    safe.write_text("\n".join(trace(f"write paid; enqueue; published; {RUN_NEW}; end-of-run")))
    unusable.write_bytes(content)
    analysis = analyze([safe, unusable])
    assert [file.problem for file in analysis.files] == [None, problem]
    assert analysis.exit_status is ExitStatus.INCONCLUSIVE


def test_a_readme_is_passed_over_and_another_stray_file_is_named(tmp_path, capsys):
    (tmp_path / "safe").write_text("\n".join(trace("write paid; enqueue; published; end-of-run")))
    for name in ("README", "notes.md", "todo"):
        (tmp_path / name).write_text("Logs of the shop.")
    analysis = analyze([tmp_path])
    assert [Path(file.file).name for file in analysis.files] == ["safe", "todo"]
    report.show(analysis)
    assert "1 file not read" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("selection", "jobs"),
    [
        (Selection(jobs=["mail"]), 2),
        (Selection(entities=["order=1"]), 2),
        (Selection(since=datetime(2026, 3, 1, 11, tzinfo=UTC)), 1),
    ],
)
def test_filters_leave_out_the_undecided_jobs_that_they_can_rule_out(tmp_path, selection, jobs):
    (tmp_path / "worker.log").write_text(
        "2026-03-01 10:00:00 mail started order=1 job_id=a\n"
        "2026-03-01 10:00:01 mail started order=2 job_id=b\n"
        "2026-03-01 12:00:00 index started job_id=c\n"
    )
    analysis = analyze([tmp_path], AnalysisOptions(selection=selection))
    assert (analysis.jobs, analysis.undecided) == (3, {Doubt.NO_ENQUEUE: jobs})


def test_what_the_recorder_left_out_is_reported(tmp_path):
    said = [("a", {"total": 2}), ("a", {"total": 4}), ("b", {"total": 1})]
    lines = [{"racekit": 1, "event": "dropped", "process": name, **fields} for name, fields in said]
    lines.append({"racekit": 1, "event": "setup", "process": "c", "problems": ["RQ is too old."]})
    analysis = analyze_files(tmp_path, *[list(map(json.dumps, lines))] * 2)
    assert analysis.undecided == {Doubt.RATE_LIMITED: 5}
    assert analysis.notices == ["The recorder had a blind spot: RQ is too old."]


def test_no_jobs_is_inconclusive(tmp_path):
    analysis = analyze_files(tmp_path, trace("begin; commit; end-of-run"))
    assert (analysis.lines_understood, analysis.exit_status) == (3, ExitStatus.INCONCLUSIVE)


def test_overlong_line_is_cut_and_counted(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "_BLOCK_CHARACTERS", 1000)
    monkeypatch.setattr(files, "LINE_LIMIT", 100)
    (tmp_path / "long.log").write_text("x" * 5000 + "\n" + SAMPLE.read_text())
    analysis = analyze([tmp_path])
    assert (analysis.files[0].lines_cut, analysis.findings[0].evidence.lines[0].line) == (1, 2)


@pytest.mark.parametrize("lines", [SAMPLE.read_text().splitlines(), trace(EARLY)[:-1]])
def test_line_numbers_survive_dirt_and_block_boundaries(tmp_path, monkeypatch, lines):
    monkeypatch.setattr(files, "_BLOCK_CHARACTERS", 50)
    path = tmp_path / "dirty.log"
    dirt = b'\r\n\r\n{"racekit": \xff\0\n'
    path.write_bytes(b"\xef\xbb\xbf" + dirt.join(line.encode() for line in lines))
    analysis = analyze([path])
    assert verdicts(analysis)[0][:2] == ("early", "proven")
    assert [site.line for site in analysis.findings[0].evidence.lines][-1] == 3 * len(lines) - 2
    assert analysis.lines_understood == len(lines)
