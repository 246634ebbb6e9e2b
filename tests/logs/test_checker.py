import json
import random

import pytest

from racekit.errors import RacekitError
from racekit.findings import ExitStatus
from tests.logs.histories import EARLY, RUN_NEW, RUN_OLD, analyze_files, trace, verdicts
from tests.logs.stamping import as_recorded

OPEN = "begin; write paid; enqueue"
SAFE_START = f"{OPEN}; commit; published"
INLINE = "start; observed paid"

FINDINGS = {
    "a crash in a later transaction": (
        "begin; write paid; commit; begin; enqueue; crash",
        "lost",
        True,
    ),
    "early": (f"{OPEN}; published; {RUN_OLD}; commit", "early", True),
    "rescued by a retry": (
        f"{OPEN}; published; {RUN_OLD}; w published; commit; {RUN_NEW}",
        "early",
        False,
    ),
    "old snapshot": (f"{OPEN}; published; w start; commit; w observed pending", "early", True),
    "write in a later transaction": (
        f"enqueue; published; {RUN_OLD}; begin; write paid; commit",
        "early",
        True,
    ),
    "inline before the write": (
        "begin; enqueue; start; observed pending; write paid; commit",
        "early",
        True,
    ),
    "starts first, reads afterwards": (
        f"{OPEN}; published; w start; commit; w observed paid; w effect mail",
        "latent",
        False,
    ),
    "written again": (
        "begin; savepoint a; write paid; enqueue; published; rollback-to a; write paid; commit;"
        + RUN_NEW,
        "latent",
        False,
    ),
    "rollback": (f"{OPEN}; published; {RUN_OLD}; rollback", "phantom", False),
    "crash": (f"{OPEN}; published; crash", "phantom", False),
    "rollback before the write": ("begin; enqueue; published; rollback", "phantom", False),
    "inline mail": (f"{OPEN}; {INLINE}; effect mail; rollback", "phantom", False),
    "never published": (f"{OPEN}; commit; crash", "lost", True),
    "replica": (f"{SAFE_START}; {RUN_OLD}", "stale", True),
    "stale retry": (f"{OPEN}; published; {RUN_OLD}; commit; {RUN_OLD}", "stale", True),
    "redelivered": (f"{SAFE_START}; {RUN_NEW}; {RUN_NEW}", "duplicate", False),
    "effect rolled back": (
        f"{OPEN}; published; commit; w start; w begin; w db-effect mail; w rollback",
        "latent",
        True,
    ),
}
SAFE = {
    "after commit": f"{SAFE_START}; {RUN_NEW}",
    "autocommit": f"write paid; enqueue; published; {RUN_NEW}",
    "hook dropped by a rollback": f"{OPEN}; rollback",
    "hook dropped by a savepoint": "begin; write paid; savepoint a; enqueue; rollback-to a; commit",
    "inline": f"{OPEN}; {INLINE}; effect mail; commit",
    "inline, all rolled back": f"{OPEN}; {INLINE}; db-effect mail; rollback",
    "inline, written again": f"{OPEN}; {INLINE}; effect mail; rollback; write paid",
    "newer state": f"{SAFE_START}; write shipped; w start; w observed shipped",
    "changed after it was seen": f"{SAFE_START}; {RUN_NEW}; w observed archived",
    "committed earlier": f"write paid; {OPEN}; published; rollback; {RUN_NEW}",
    "committed twice": f"write paid; {OPEN}; published; commit; {RUN_NEW}",
    "first effect undone": f"{SAFE_START}; w start; w begin; w savepoint a; w db-effect mail;"
    "w rollback-to a; w db-effect mail; w commit",
    "unexpected effect repeats": f"{SAFE_START}; {RUN_NEW}; w effect log; w effect log",
}


@pytest.mark.parametrize(("history", "kind", "effect_lost"), FINDINGS.values(), ids=FINDINGS)
def test_finding(tmp_path, history, kind, effect_lost):
    analysis = analyze_files(tmp_path, trace(f"{history}; end-of-run"))
    assert verdicts(analysis) == [(kind, "proven", effect_lost)]
    assert sum(moment.culprit for moment in analysis.examples[0].moments) == 1


@pytest.mark.parametrize("history", SAFE.values(), ids=SAFE)
def test_safe_job_is_clean_and_no_cut_makes_it_a_finding(tmp_path, history):
    whole = f"{history}; end-of-run"
    assert analyze_files(tmp_path, trace(whole)).exit_status is ExitStatus.NOTHING_FOUND
    steps = range(whole.count(";") + 1)
    cuts = [trace(whole, f"{a}-{b}")[a : b + 1] for a in steps for b in steps if a <= b]
    assert verdicts(analyze_files(tmp_path, [line for cut in cuts for line in cut])) == []


@pytest.mark.parametrize(
    ("steps", "kind"),
    [
        ("savepoint a; write paid; savepoint a; rollback-to a", "latent"),
        ("savepoint a; write paid; savepoint a; release a; rollback-to a", "phantom"),
        ("savepoint a; rollback-to a; write paid; rollback-to a", "phantom"),
        ("savepoint a; write paid; savepoint b; savepoint a; release b; rollback-to a", "phantom"),
        (
            "savepoint a; write paid; savepoint b; savepoint a; rollback-to b; rollback-to a",
            "phantom",
        ),
        ("savepoint a; write paid; release a; savepoint a; rollback-to a", "latent"),
    ],
)
def test_savepoint_names_shadow(tmp_path, steps, kind):
    history = f"begin; enqueue; published; {steps}; commit; {RUN_NEW}; end-of-run"
    assert verdicts(analyze_files(tmp_path, trace(history))) == [(kind, "proven", False)]


def test_gap_lowers_certainty(tmp_path):
    lines = trace(EARLY)
    del lines[6]
    assert verdicts(analyze_files(tmp_path, lines)) == [("early", "likely", None)]


def test_unfinished_transaction_is_not_guessed_at(tmp_path):
    analysis = analyze_files(tmp_path, trace(EARLY)[:-2])
    assert analysis.undecided == {"unfinished-transaction": 1}
    assert analysis.exit_status is ExitStatus.INCONCLUSIVE


def test_traces_keep_their_job_ids_apart(tmp_path):
    safe = trace(f"{SAFE['after commit']}; end-of-run", "other")
    analysis = analyze_files(tmp_path, safe, trace(EARLY))
    assert (analysis.jobs, verdicts(analysis)) == (2, [("early", "proven", True)])


def test_overlapping_parts_in_any_order_make_one_trace(tmp_path):
    lines = trace(EARLY)
    analysis = analyze_files(tmp_path, lines[3:], lines[:6])
    assert verdicts(analysis) == [("early", "proven", True)]
    assert analysis.lines_understood == analysis.lines


def test_two_runs_under_one_name_are_refused(tmp_path):
    with pytest.raises(RacekitError, match="same process and seq"):
        analyze_files(tmp_path, trace(EARLY), trace(SAFE["autocommit"]))


def test_newer_version_is_refused(tmp_path):
    with pytest.raises(RacekitError, match=r"0\.log:2 is in trace version 2.*Upgrade"):
        analyze_files(tmp_path, ["", '{"racekit": 2, "event": "new-kind"}'])


IN_DOUBT_WHEN_TIMED = {
    "a savepoint undid the enqueue, and the write came later": (
        "begin; savepoint a; enqueue; published; rollback-to a; write paid; commit",
        None,
        "phantom",
    ),
    "the first attempt's clock puts it after its retry": (
        f"{OPEN}; published; {RUN_OLD}; commit; {RUN_NEW}",
        [0, 2, 0],
        "latent",
    ),
}


@pytest.mark.parametrize("case", IN_DOUBT_WHEN_TIMED)
def test_a_timed_log_with_two_readings_proves_neither(tmp_path, case):
    history, skews, kind = IN_DOUBT_WHEN_TIMED[case]
    lines = as_recorded(map(json.loads, trace(history)), 0, skews, random.Random(0))
    (finding,) = analyze_files(tmp_path, list(map(json.dumps, lines))).findings
    assert (finding.kind, finding.certainty) == (kind, "likely")
