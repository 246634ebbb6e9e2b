"""What needs no browser."""

import re
import subprocess
import sys
from pathlib import Path

from racekit.events import EventKind
from racekit.findings import Moment
from racekit.reports.html.markup import tag
from racekit.reports.html.timeline import timeline


def test_the_guards_page_needs_only_the_standard_library():
    code = "import racekit.reports.html.guard as g; print(g.page('title', '', None))"
    done = subprocess.run(
        [sys.executable, "-S", "-c", code], cwd=Path(__file__).parents[2], capture_output=True
    )
    assert b"default-src 'none'" in done.stdout, done.stderr


def test_text_and_attributes_are_escaped_and_can_be_written():
    written = tag("p", "<b>\x1b\udcff", title='"><').encode()
    assert written == rb'<p title="&quot;&gt;&lt;">&lt;b&gt;\x1b\udcff</p>'


def test_each_start_comes_from_a_publish_of_its_own_job():
    published, start = EventKind.PUBLISHED, EventKind.START
    steps = [(published, "a"), (published, "a"), (published, "b"), *((start, j) for j in "baaa")]
    drawn = timeline([Moment("lane", kind, "", job_id=job) for kind, job in steps], None)
    assert re.findall(r'data-from="(\d)"', drawn) == ["2", "0", "1", "1"]


def test_no_band_outlasts_its_transaction(report_of, scratch):
    options = ["--strategy", "pg-queue", "--dsn", scratch.conninfo]
    page = report_of("run", "checkout", *options, status=0).read_text("utf-8")
    rows = re.findall(r"<li ([^>]*)><b>(.*?)</b>", page)
    open_at_the_end = {lane: "data-open" in attributes for attributes, lane in rows}
    assert open_at_the_end == {"request": False, "worker 1": False}


def test_a_log_with_no_job_gets_an_inconclusive_page(report_of, tmp_path):
    (log := tmp_path / "web.log").write_text("a line\n")
    assert "Inconclusive: no jobs seen." in report_of("analyze", log, status=3).read_text("utf-8")
