"""Each report as its reader meets it, in headless Chromium."""

import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from racekit.events import Site
from racekit.findings import Certainty, Finding, Kind
from racekit.logs.analysis import Analysis, FileCoverage, LogEvidence
from racekit.reports.html.analysis import as_html
from tests.reports.sample_guard import write_guard_report
from tests.scan.commands import Shop

pytestmark = pytest.mark.xdist_group("chromium")

RAILS = Path(__file__).parents[1] / "logs" / "samples" / "rails_debug_text"
MARKUP = "</script><img src=x onerror=alert(1)>\"'&amp;<!--"
PHONE = 360


def fits_the_screen(browser):
    return browser.evaluate("document.documentElement.scrollWidth <= innerWidth")


def test_a_run_steps_by_keyboard_and_shows_each_connections_view(browser, report_of, scratch):
    browser.open(report_of("run", "checkout", "--dsn", scratch.conninfo, status=1), width=PHONE)

    assert fits_the_screen(browser)
    assert browser.texts("[aria-current] mark") == ["early read"]
    assert (len(browser.texts(".band.opens")), len(browser.texts(".head"))) == (1, 1)
    request, worker = browser.texts(".stepper dd")
    assert "own uncommitted write to orders=4821: status=paid" in request
    assert "committed of orders=4821: status=pending" in worker

    browser.press("Tab", "Home")
    assert "status=pending" in browser.texts(".stepper dd")[0]
    browser.press("ArrowRight")
    assert "status=paid" in browser.texts(".stepper dd")[0]
    browser.press("End", "Tab", "Enter", "Tab", "Enter")
    assert browser.texts("[aria-current] p") == ["COMMIT"]
    assert all(view.endswith("status=paid.") for view in browser.texts(".stepper dd"))


def test_a_cell_opens_its_timeline_and_leads_back(browser, report_of, scratch):
    cells = ["--strategy", "direct", "--fault", "none", "--fault", "savepoint-rollback"]
    browser.open(report_of("matrix", *cells, "--dsn", scratch.conninfo, status=0), width=PHONE)
    assert browser.texts(".matrix a") == ["early", "phantom"]
    assert browser.box(".timeline")["height"] == 0

    browser.press("Tab", "Tab", "Tab", "Tab", "Enter")
    assert browser.texts(":target .banner strong") == ["phantom"]
    assert len(browser.texts(":target .head")) == 1
    assert fits_the_screen(browser)

    browser.evaluate("document.querySelector(':target [data-kind=rollback-to]').click()")
    request = browser.texts(":target .stepper dd")[0]
    assert "status=pending. In a transaction" in request, "the savepoint took the write back"

    browser.focus(":target > a")
    browser.press("Enter")
    assert browser.evaluate("document.activeElement.textContent") == "phantom"


def test_the_log_report_plots_and_filters(browser, report_of):
    logs = RAILS / "production.log", RAILS / "sidekiq.log"
    browser.open(report_of("analyze", *logs, status=1), width=PHONE, scheme="dark")

    assert fits_the_screen(browser)
    assert browser.evaluate("getComputedStyle(document.body).backgroundColor") == "rgb(19, 22, 27)"
    keys = browser.texts(".key span")
    assert {"effect missing: 12", "started before: 14", "too fast, under 11.7 ms: 16"} <= set(keys)

    browser.focus("[name=text]")
    browser.type("receipt ORDER=1004")
    assert browser.texts("#findings td")[:2] == ["order=1004", "SendReceiptJob"]
    browser.press("Tab", "End")
    assert browser.texts("#findings output") == ["No job matches."]


def test_markup_in_a_log_stays_text(browser, report_of, tmp_path):
    job = {"job": MARKUP, "job_id": MARKUP, "order_id": 1}
    lines = [
        {"event": "checkout", "order_id": 1, "status": "paid", "transaction": "open"},
        {"event": "enqueued", **job},
        {"event": "started", **job},
        {"event": "observed", "status": "pending", **job},
        {"event": "skipped", "reason": MARKUP, **job},
        {"event": "committed", "order_id": 1},
    ]
    log = tmp_path / "<img src=y>.jsonl"
    log.write_text("".join(f"{json.dumps(line)}\n" for line in lines))

    browser.open(report_of("analyze", log, status=1))

    browser.focus("[name=open]")
    browser.press("Enter")
    assert browser.texts(".quoted span")[1] == f"{log.name}:2{json.dumps(lines[1])}"
    assert browser.texts("img") == []
    assert browser.texts("#findings td")[1] == MARKUP
    assert {f"start {MARKUP}", f"skip: {MARKUP}"} <= set(browser.texts(".timeline li p"))
    assert browser.texts(".timeline li small")[0] == f"{log.name}:1"


def test_100_000_findings_are_filtered_with_one_page_in_the_document(browser, tmp_path):
    start, lines = datetime(2026, 3, 1, tzinfo=UTC), (Site("web.log", 1),)
    findings = [
        Finding(
            Kind.EARLY,
            Certainty.PROVEN,
            "Receipt",
            LogEvidence(lines, time=start + timedelta(seconds=number)),
            entity=f"order={number}",
        )
        for number in range(100_000)
    ]
    analysis = Analysis([FileCoverage("web.log", 1, 1)], len(findings), findings, [], {})
    (page := tmp_path / "large.html").write_text(as_html(analysis), "utf-8")

    browser.open(page)
    assert browser.evaluate("document.querySelectorAll('*').length") < 2_000
    browser.focus("#findings [name=next]")
    browser.press("Enter")
    assert browser.texts("#findings output") == ["26 to 50 of 100,000"]
    browser.focus("[name=text]")
    browser.type("order=99999")
    assert browser.texts("#findings output") == ["1 to 1 of 1"]


def test_the_guards_report_has_both_ends_the_proof_and_the_fix(browser, scratch, tmp_path):
    write_guard_report(scratch, tmp_path / "guard.html")
    browser.open(tmp_path / "guard.html", width=PHONE)

    assert fits_the_screen(browser)
    ends = ["session.add(order := shop.Order())", "skips.delay(order.id)"]
    assert browser.texts(".source mark")[:2] == ends
    assert browser.texts("[aria-current] p")[0].startswith("read status='pending'")
    assert (len(browser.texts(".band.opens")), len(browser.texts(".head"))) == (1, 1)
    assert browser.texts("h3 + p")[0].startswith("Replace shop.py:")
    new = browser.texts("h3 ~ pre")[1]
    assert " ".join(new.split()) == "order_id = order.id session.commit() skips.delay(order_id)"


def test_the_scans_report_has_both_ends_the_path_and_the_fix(browser, report_of, tmp_path):
    browser.open(report_of("scan", Shop(tmp_path / "shop").root, status=1), width=PHONE)

    assert fits_the_screen(browser)
    ends = ["with transaction.atomic():", "send_receipt.delay(order.pk)"]
    assert [line.strip() for line in browser.texts(".source mark")] == ends
    assert browser.texts("ol li") == ["shop/views.py:10 in pay", "shop/mail.py:5 in notify"]
    assert "on_commit" in browser.texts("h3 ~ pre")[1]
