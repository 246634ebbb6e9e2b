from itertools import chain
from pathlib import Path

import pytest

from racekit.findings import ExitStatus
from racekit.logs import analyze
from tests.logs.histories import analyze_files, verdicts

SAMPLE = (Path(__file__).with_name("samples") / "causal_plain/trace.log").read_text().splitlines()
WRITE, ENQUEUE, START, SAW_OLD, SKIP, COMMIT = SAMPLE
SAW_NEW = SAW_OLD.replace("pending", "paid")
SAW_NONE = SAW_OLD.replace("pending", "missing")
SENT = "receipt_job sent order=4821"
ROLLBACK = "checkout rolled back order=4821"
EARLY = [("early", "proven", True)]

HISTORIES = {
    "early": (SAMPLE, EARLY),
    "start logged before the enqueue": ([WRITE, START, ENQUEUE, SAW_OLD, SKIP, COMMIT], EARLY),
    "rescued": ([*SAMPLE, START, SAW_NEW, SENT], [("early", "proven", False)]),
    "no outcome": ([WRITE, ENQUEUE, START, SAW_OLD, COMMIT], [("early", "proven", None)]),
    "phantom": ([*SAMPLE[:-1], ROLLBACK], [("phantom", "proven", False)]),
    "phantom, then a safe second try": (
        [*SAMPLE[:-1], ROLLBACK, WRITE, COMMIT, ENQUEUE, START, SAW_NEW, SENT],
        [("phantom", "proven", False)],
    ),
    "latent by order": ([WRITE, ENQUEUE, COMMIT, START, SENT], [("latent", "likely", False)]),
    "latent by its own word": (
        [WRITE, f"{ENQUEUE} transaction=open", COMMIT],
        [("latent", "proven", None)],
    ),
    "stale": ([WRITE, COMMIT, ENQUEUE, START, SAW_OLD, SKIP], [("stale", "likely", True)]),
    "duplicate": (
        [WRITE, COMMIT, ENQUEUE, START, SENT, START, SENT],
        [("duplicate", "likely", False)],
    ),
    "missing row": (
        [
            "signup user=7 transaction=open",
            "welcome enqueued user=7",
            "welcome observed user=7 status=missing",
            "signup committed user=7",
        ],
        [("early", "proven", True)],
    ),
    "missing row, written with a status": (
        [WRITE, ENQUEUE, START, SAW_NONE, SKIP, COMMIT],
        EARLY,
    ),
    "row deleted later": (
        [WRITE, COMMIT, ENQUEUE, START, SAW_NONE],
        [],
    ),
    "after commit": ([WRITE, COMMIT, ENQUEUE, START, SAW_NEW, SENT], []),
    "commit logged late": ([WRITE, f"{ENQUEUE} transaction=none", START, SAW_NEW, COMMIT], []),
    "legitimate skip, paid later": ([ENQUEUE, START, SAW_OLD, SKIP, WRITE, COMMIT], []),
    "two jobs at once": ([WRITE, COMMIT, ENQUEUE, ENQUEUE, START, START, SENT, SENT], []),
}


@pytest.mark.parametrize(("lines", "expected"), HISTORIES.values(), ids=HISTORIES)
def test_history(tmp_path, lines, expected):
    analysis = analyze_files(tmp_path, lines)
    assert verdicts(analysis) == expected
    assert analysis.lines_understood == len(lines)


@pytest.mark.parametrize(
    "layout",
    [
        "2025-03-01T10:00:0{n}Z {line}",
        "[2025-03-01 10:00:0{n},250] INFO {line}",
        "2025-03-01 10:00:0{n} +0100 {line}",
        "Mar  1 10:00:0{n} {line}",
        "10:00:0{n}.120\t{line}",
        "{line} ts=2025-03-01T10:00:0{n}Z",
        "\x1b[32m{line}\x1b[0m  ",
    ],
)
def test_decoration_changes_nothing(tmp_path, layout):
    lines = [layout.format(n=n, line=line) for n, line in enumerate(SAMPLE)]
    assert verdicts(analyze_files(tmp_path, lines)) == EARLY


def test_interleaved_entities(tmp_path):
    safe = [WRITE, COMMIT, ENQUEUE, START, SAW_NEW, SENT]
    stories = [
        [line.replace("4821", str(order)) for line in (safe if order % 10 else SAMPLE)]
        for order in range(50)
    ]
    analysis = analyze_files(tmp_path, list(chain(*zip(*stories, strict=True))))
    assert analysis.jobs == 50
    assert verdicts(analysis) == EARLY * 5
    assert [found.entity for found in analysis.findings] == [f"order={n}" for n in range(0, 50, 10)]


def test_job_ids_separate_jobs_for_one_entity(tmp_path):
    lines = [WRITE, f"{ENQUEUE} job_id=a", "receipt_job started job_id=a", COMMIT]
    lines += [f"{ENQUEUE} job_id=b", f"{START} job_id=b", f"{SAW_NEW} job_id=b"]
    lines += ["receipt_job observed job_id=a status=pending", "receipt_job skipped job_id=a"]
    analysis = analyze_files(tmp_path, lines)
    assert (verdicts(analysis), analysis.findings[0].job_id) == (EARLY, "a")


def test_files_are_merged_by_time_across_zones(tmp_path):
    web = [f"2025-03-01T10:00:0{n}Z {SAMPLE[n]}" for n in (0, 1, 5)]
    worker = [f"2025-03-01T12:00:0{n}+02:00 {SAMPLE[n]}" for n in (2, 3, 4)]
    assert verdicts(analyze_files(tmp_path, worker, web, web[1:])) == EARLY


def test_clock_that_contradicts_line_order_lowers_certainty(tmp_path):
    lines = [f"2025-03-01T10:00:0{n}Z {SAMPLE[n]}" for n in (0, 1, 5, 2, 3, 4)]
    assert verdicts(analyze_files(tmp_path, lines)) == [("early", "likely", True)]


@pytest.mark.parametrize("lines", [SAMPLE[:-1], SAMPLE[1:], SAMPLE[2:]])
def test_cut_story_is_inconclusive(tmp_path, lines):
    assert analyze_files(tmp_path, lines).exit_status is ExitStatus.INCONCLUSIVE


def test_a_state_that_may_have_been_cut_short_is_not_an_old_state(tmp_path):
    cut = "receipt_job observed order=4821 status=pa"
    (tmp_path / "app.log").write_text("\n".join([WRITE, ENQUEUE, COMMIT, START, cut]))
    assert [found.kind for found in analyze([tmp_path]).findings] == ["latent"]
