"""What a reader of the guard's summary, SARIF and page is shown."""

import html
from dataclasses import replace

import pytest

from racekit.events import EventKind
from racekit.findings import Certainty, Kind, Moment
from racekit.guard.guard import Guard
from racekit.guard.results import (
    Advice,
    GuardEvidence,
    Proof,
    ProofOutcome,
    Results,
    guard_finding,
    settle,
)
from racekit.guard.summary import summarise
from racekit.reports import guard_text, source_text
from racekit.reports.guard_exports import as_sarif
from racekit.reports.html.guard import as_html
from racekit.rule.baseline import Baseline, Tool
from racekit.rule.call_paths import CallPath
from racekit.rule.project import Place
from racekit.scan.fixing.results import Replacement

EARLY = Proof(
    ProofOutcome.EARLY,
    "It found no row.",
    Kind.EARLY,
    True,
    [Moment("job", EventKind.READ, "SELECT")],
)


def finding(line=1, caller="pay", kind=Kind.LATENT, proof=None):
    calls = [
        Place("shop.py", line, "notify"),
        Place("views.py", 5, caller),
        Place("middleware.py", 9, "Timing.__call__"),
    ]
    path = CallPath(f"job_{line}", "shop.py::notify", f"views.py::{caller}", "ATOMIC_REQUESTS")
    evidence = GuardEvidence(
        path, "Celery", calls, calls[1], "ATOMIC_REQUESTS", ["orders"], [], "later()", "A crash."
    )
    evidence.replacement = Replacement("shop.py", line, line, "    later('<b>')", [], "")
    evidence.tests = [f"test_{caller}"]
    found = guard_finding(kind, Certainty.PROVEN, evidence)
    if proof:
        settle(found, proof)
    return found


@pytest.fixture
def summary_of(tmp_path):
    (tmp_path / "shop.py").write_text("    send(1 < 2)\n" * 30)

    def summary(*findings, known=()):
        results = Results()
        for one in (*findings, *known):
            results.add(one)
        baseline = Baseline(tmp_path / "baseline.json", Tool.GUARD)
        baseline.replace(one.evidence.path for one in known)
        return summarise(Guard(tmp_path), results, baseline)

    return summary


def printed(summary, everything=False):
    return "\n".join(guard_text.report(summary, everything=everything))


def test_each_site_is_printed_once_and_the_worst_first(summary_of):
    paths = [finding(1, f"view_{number}") for number in range(6)]
    summary = summary_of(*paths, finding(2, kind=Kind.PHANTOM), finding(3, proof=EARLY))
    text = printed(summary)
    sites = [line.split()[2] for line in text.splitlines() if "Enqueued at" in line]
    assert sites == ["shop.py:3", "shop.py:2", "shop.py:1"]
    assert (text.count("Fix:"), text.count("A crash.")) == (3, 1)
    assert "and 2 more paths" in text
    assert "middleware" not in text
    assert "view_5" in printed(summary, everything=True)
    assert "8 findings at 3 sites" in guard_text.verdict(summary)


def test_many_findings_stay_short_and_none_is_left_out(summary_of):
    summary = summary_of(*map(finding, range(1, 20)))
    text = printed(summary)
    assert len(text.splitlines()) < 120
    assert all(f"job_{line} " in text for line in range(1, 20))
    assert printed(summary, everything=True).count("Fix:") == 19


def test_a_failing_tests_own_section_leaves_the_rest_to_the_summary(summary_of):
    text = guard_text.failure([finding()], summary_of().project, brief=True)
    assert len(text.splitlines()) == 4
    assert "shop.py:1" in text
    assert "allow = [" in text


def test_the_proof_of_a_finding_in_the_baseline_is_printed(summary_of):
    summary = summary_of(known=[finding(1, proof=EARLY), finding(2)])
    text = printed(summary)
    assert "early, effect missing: job_1" in text
    assert "Proof: It found no row." in text
    assert "job_2" not in text
    assert "SELECT" not in text
    assert "SELECT" in printed(summary, everything=True)


@pytest.mark.parametrize("kind", Kind)
def test_a_headline_fits_any_kind(kind):
    headline = source_text.headline(replace(finding(kind=kind), certainty=Certainty.LIKELY))
    assert headline.startswith(f"{kind} (likely): job_1")
    assert ("before its transaction commits" in headline) == (kind is Kind.LATENT)


def test_sarif_has_what_github_requires(summary_of):
    summary = summary_of(finding(1, "pay"), finding(1, "refund"), finding(2, kind=Kind.LOST))
    for line in (3, 4):
        summary.results.advise(Advice("loop-variable", Place("shop.py", line, "f"), "Bind it."))
    (run,) = as_sarif(summary)["runs"]
    rules = {rule["id"]: rule for rule in run["tool"]["driver"]["rules"]}
    for result in run["results"]:
        rule = rules[result["ruleId"]]
        assert all(rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))
        region = result["locations"][0]["physicalLocation"]["region"]
        assert (region["startColumn"], region["endColumn"]) == (5, 16)
        assert region["endLine"] == region["startLine"]
    prints = {one["partialFingerprints"]["primaryLocationLineHash"] for one in run["results"]}
    assert len(prints) == 5


def test_sarif_leads_from_the_transaction_to_the_enqueue(summary_of):
    (result,) = as_sarif(summary_of(finding()))["runs"][0]["results"]
    steps = result["codeFlows"][0]["threadFlows"][0]["locations"]
    words = [step["location"]["message"]["text"] for step in steps]
    assert words == ["Opened by ATOMIC_REQUESTS", "in pay", "in notify"]


def test_the_page_says_which_line_to_replace(summary_of):
    page = as_html(summary_of(finding(7)))
    assert "Replace <code>shop.py:7</code>" in page
    for code in ("send(1 < 2)", "later('<b>')"):
        assert f"<pre>{html.escape(code)}</pre>" in page
