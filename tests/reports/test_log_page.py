"""The list of findings, for a reader who has the page and not the logs."""

import csv
import gzip
import io
import json
import re
import subprocess
import sys

import pytest

from racekit.events import Site
from racekit.findings import Certainty, Finding, Kind
from racekit.logs import AnalysisOptions, analyze
from racekit.logs.analysis import Analysis, FileCoverage, LogEvidence
from racekit.reports.analysis_exports import as_csv
from racekit.reports.html import log_details
from racekit.reports.html.analysis import as_html
from tests.logs.rails_histories import JOB_ID, rails_log
from tests.reports.test_pages import RAILS, fits_the_screen

pytestmark = pytest.mark.xdist_group("chromium")

LOGS = RAILS / "production.log", RAILS / "sidekiq.log"


def finding(entity, kind=Kind.EARLY, job="Receipt", **more):
    evidence = LogEvidence((Site("log/web.log", 1),))
    return Finding(kind, Certainty.PROVEN, job, evidence, entity=entity, **more)


@pytest.fixture
def page_of(tmp_path):
    def write(*findings):
        analysis = Analysis([FileCoverage("log/web.log", 1, 1)], len(findings), findings, [], {})
        (page := tmp_path / "page.html").write_text(as_html(analysis), "utf-8")
        return page

    return write


def choose(browser, name, value):
    browser.evaluate(
        f"""{{
            const control = document.querySelector("[name={name}]");
            control.value = {json.dumps(value)};
            control.dispatchEvent(new Event("input", {{bubbles: true}}));
        }}"""
    )


def column(browser, heading):
    return browser.texts(f"#findings td[data-label='{heading}']")


def open_row(browser, number):
    browser.focus(f"#findings tr:nth-child({number}) [name=open]")
    browser.press("Enter")


def test_the_saved_csv_is_the_commands_own_and_follows_the_filters(browser, report_of, tmp_path):
    browser.open(report_of("analyze", *LOGS, "--csv", tmp_path / "all.csv", status=1))
    everything = (tmp_path / "all.csv").read_bytes()
    assert browser.download("[name=save]", tmp_path).splitlines() == everything.splitlines()

    choose(browser, "risk", "at risk")
    saved = csv.DictReader(io.StringIO(browser.download("[name=save]", tmp_path).decode()))
    rows = list(csv.DictReader(io.StringIO(everything.decode())))
    at_risk = [row for row in rows if row["at_risk"] == "true"]
    assert list(saved) == at_risk
    assert 0 < len(at_risk) < len(rows)


def test_undecided_jobs_at_risk_are_listed_as_in_the_csv(browser, report_of, tmp_path):
    (log := tmp_path / "web.log").write_text(
        "\n".join(rails_log("enqueue; w start; w done")) + "\n"
    )
    browser.open(report_of("analyze", log, status=3))
    choose(browser, "risk", "at risk")
    assert (column(browser, "kind"), column(browser, "job id")) == (["undecided"], [JOB_ID])
    open_row(browser, 1)
    assert browser.texts("#opened pre") == ["web.log:1"]

    listed = analyze([log], AnalysisOptions(list_undecided=True)).undecided_jobs
    assert browser.download("[name=save]", tmp_path).decode() == as_csv([], listed)


def test_the_saved_csv_keeps_formulas_as_text(browser, page_of, tmp_path):
    texts = ["=1+1", " +1", "-1", "@SUM(A1)", "\t=1", '=A1,"b"\n=2']
    findings = [finding(text, job=text, job_id=text) for text in texts]
    browser.open(page_of(*findings))

    saved = browser.download("[name=save]", tmp_path).decode()
    assert saved == as_csv(findings)
    assert [row[:3] for row in csv.reader(io.StringIO(saved))][1:] == [[f"'{t}"] * 3 for t in texts]


@pytest.mark.parametrize(
    ("text", "entities"),
    [
        ("order=1100", ["order=1100"]),
        ("1100", ["order=1100", "preorder=1100"]),
        ("order=", ["order=1100", "order=11004", "order=21100"]),
        ("rece PRE", ["preorder=1100"]),
        ("order=(", []),
    ],
)
def test_a_key_matches_whole(browser, page_of, text, entities):
    keys = "order=1100", "order=11004", "order=21100", "preorder=1100"
    browser.open(page_of(*(finding(key, job_id="ab1100cd") for key in keys)))

    choose(browser, "text", text)
    assert column(browser, "entity") == entities


def test_the_filters_agree_with_the_rows_after_back(browser, page_of):
    kinds = [Kind.EARLY, Kind.PHANTOM] * 60
    browser.open(page_of(*(finding(f"order={n}", kind) for n, kind in enumerate(kinds))))
    choose(browser, "kind", "phantom")
    choose(browser, "text", "order=")
    browser.focus("#findings [name=next]")
    browser.press("Enter")

    browser.leave_and_come_back()

    values = "[...document.querySelectorAll('[name=text], [name=kind]')].map(one => one.value)"
    assert browser.evaluate(values) == ["order=", "phantom"]
    assert set(column(browser, "kind")) == {"phantom"}
    assert browser.texts("#findings output") == ["26 to 50 of 60"]


def test_lost_is_only_a_kind(browser, report_of):
    browser.open(report_of("analyze", *LOGS, status=1))

    everything = "document.querySelector('main').innerHTML"
    markup = re.sub(r"<script.*?</script>", "", browser.evaluate(everything))
    assert re.findall(r"<(\w+)>[^<]*\blost\b", markup) == ["dt", "option"]
    assert len(re.findall(r"\blost\b", markup)) == 2


def test_risk_is_shown_and_an_unknown_is_not_zero(browser, page_of):
    cleared = finding("order=3", Kind.LATENT, "Other", at_risk=False, effect_lost=False)
    browser.open(page_of(finding("order=1"), finding("order=2", Kind.LATENT), cleared))

    assert column(browser, "risk") == ["hit for certain", "maybe hit", "not at risk"]
    assert browser.texts("td[data-label='effect missing']") == ["unknown", "unknown", "0"]
    choose(browser, "risk", "maybe hit")
    assert column(browser, "entity") == ["order=2"]


def test_on_a_phone_the_counts_and_the_entity_are_in_view(browser, report_of):
    browser.open(report_of("analyze", *LOGS, status=1), width=390)
    open_row(browser, 1)

    cells = "[...document.querySelectorAll('td[data-label]')]"
    edges = browser.evaluate(f"{cells}.map(cell => cell.getBoundingClientRect().right)")
    assert len(edges) > 100
    assert max(edges) <= 390
    assert fits_the_screen(browser)


def test_any_finding_opens_its_timeline_and_its_log_lines(browser, report_of, tmp_path):
    (packed := tmp_path / "production.log.gz").write_bytes(gzip.compress(LOGS[0].read_bytes()))
    logs = {packed.name: LOGS[0], LOGS[1].name: LOGS[1]}
    browser.open(report_of("analyze", packed, LOGS[1], status=1))

    for number, job_id in enumerate(column(browser, "job id"), 1):
        open_row(browser, number)
        assert job_id in browser.texts("#opened .banner")[0]
        assert len(browser.texts("#opened [aria-current]")) == 1
        quoted = zip(browser.texts(".quoted b"), browser.texts(".quoted span"), strict=True)
        for site, text in quoted:
            name, line = site.split(":")
            logged = logs[name].read_text().split("\n")[int(line) - 1]
            assert text == site + re.sub(r"\x1b\[[\d;]*m", "", logged).rstrip()
        assert job_id in browser.texts(".quoted")[0]
    assert number > 10

    browser.press("Enter")
    assert browser.texts("#opened") == [""]
    assert browser.evaluate("document.activeElement.name") == "open"


def test_past_the_budget_a_finding_opens_its_line_numbers(browser, report_of, monkeypatch):
    monkeypatch.setattr(log_details, "BUDGET", 10_000)
    page = report_of("analyze", *LOGS, status=1)
    assert 0 < len("".join(re.findall("<template.*?</template>", page.read_text()))) <= 10_000
    browser.open(page)

    assert "at most 0.01 MB" in browser.texts("#findings > p")[0]
    choose(browser, "kind", "latent")
    open_row(browser, 1)
    assert "did not fit this page" in browser.texts("#opened p")[0]
    assert browser.texts("#opened pre")[0].startswith("production.log:")


def test_a_piped_log_has_timelines_and_says_why_it_is_not_quoted(browser, tmp_path):
    command = [sys.executable, "-m", "racekit", "analyze", "--html", tmp_path / "page.html"]
    done = subprocess.run(command, input=LOGS[0].read_bytes(), capture_output=True, check=False)
    assert done.returncode == 1, done.stderr
    browser.open(tmp_path / "page.html")

    open_row(browser, 1)
    assert len(browser.texts("#opened [aria-current]")) == 1
    assert "could not be read a second time" in browser.texts(".quoted")[0]
