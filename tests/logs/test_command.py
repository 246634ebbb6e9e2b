import json
import subprocess
import sys
from pathlib import Path

import pytest

from racekit.findings import ExitStatus
from racekit.logs import analyze, files
from tests.logs.histories import EARLY, RUN_NEW, analyze_files, trace, verdicts

SAMPLE = Path(__file__).with_name("causal_plain.log")


def run(*arguments):
    command = [sys.executable, "-m", "racekit", "analyze", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_json_counts_a_repeated_file_once():
    result = run(SAMPLE, SAMPLE, "--json")
    report = json.loads(result.stdout)
    assert (result.returncode, report["schema"]) == (1, 1)
    assert report["summary"].items() >= {"lines": 6, "lines_understood": 6, "jobs": 1}.items()
    assert report["findings"] == [
        {
            "kind": "early",
            "certainty": "proven",
            "job": "receipt_job",
            "job_id": None,
            "entity": "order=4821",
            "effect_lost": True,
            "evidence": [{"file": str(SAMPLE), "line": line} for line in range(1, 7)],
        }
    ]


def test_terminal_report_keeps_users_text_as_text(tmp_path):
    path = tmp_path / "it's [red].log"
    path.write_text(SAMPLE.read_text().replace("receipt_job", "job[/b]'"))
    output = " ".join(run(path).stdout.split())
    assert "early (proven): job[/b]' for order=4821" in output
    assert "6 of 6 lines understood" in output


@pytest.mark.parametrize(("name", "advice"), [("absent.log", "Check the path"), ("", "directory")])
def test_unreadable_path_is_bad_input(tmp_path, name, advice):
    result = run(tmp_path / name)
    assert (result.returncode, result.stdout) == (2, "")
    assert advice in result.stderr


@pytest.mark.parametrize(
    ("content", "problem"),
    [(b"", "empty"), (b"\n \n", "empty"), (b"\x1f\x8b\0\xff=", "binary"), (b"a=b", "unrecognised")],
)
def test_unusable_file_is_never_clean(tmp_path, content, problem):
    safe, unusable = tmp_path / "safe", tmp_path / "unusable"
    safe.write_text("\n".join(trace(f"write paid; enqueue; published; {RUN_NEW}; end-of-run")))
    unusable.write_bytes(content)
    analysis = analyze([safe, unusable])
    assert [file.problem for file in analysis.files] == [None, problem]
    assert analysis.exit_status is ExitStatus.INCONCLUSIVE


def test_no_jobs_is_inconclusive(tmp_path):
    analysis = analyze_files(tmp_path, trace("begin; commit; end-of-run"))
    assert (analysis.lines_understood, analysis.exit_status) == (3, ExitStatus.INCONCLUSIVE)


@pytest.mark.parametrize("lines", [SAMPLE.read_text().splitlines(), trace(EARLY)[:-1]])
def test_line_numbers_survive_dirt_and_block_boundaries(tmp_path, monkeypatch, lines):
    monkeypatch.setattr(files, "_BLOCK_CHARACTERS", 50)
    path = tmp_path / "dirty.log"
    dirt = b'\r\n\r\n{"racekit": \xff\0\n'
    path.write_bytes(b"\xef\xbb\xbf" + dirt.join(line.encode() for line in lines))
    analysis = analyze([path])
    assert verdicts(analysis)[0][:2] == ("early", "proven")
    assert [site.line for site in analysis.findings[0].evidence][-1] == 3 * len(lines) - 2
    assert analysis.lines_understood == len(lines)
