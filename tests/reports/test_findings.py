"""What every source of findings and every format shares."""

import re
from pathlib import Path

from racekit.events import EventKind, Site
from racekit.findings import Certainty, ExitStatus, Kind, Moment, first_kind, timeline_lines
from racekit.wording import KINDS


def test_a_job_gets_the_first_kind_that_applies():
    assert first_kind({Kind.LATENT: True, Kind.EARLY: True, Kind.LOST: False}) is Kind.EARLY
    assert first_kind({Kind.LATENT: False}) is None


def test_a_plain_timeline_marks_the_culprit_and_keeps_a_line_for_each_moment():
    moments = [
        Moment("request", EventKind.BEGIN, "BEGIN"),
        Moment("send_receipt", EventKind.READ, "SELECT\n1", site=Site("jobs.py", 7), culprit=True),
    ]
    assert timeline_lines(moments) == [
        "    1  request      BEGIN",
        " >> 2  send_receipt SELECT 1 at jobs.py:7",
    ]


def test_each_kind_has_words_and_a_label_of_its_own():
    assert list(KINDS) == list(Kind)
    assert len({words.label for words in KINDS.values()}) == len(Kind)


def test_the_concepts_define_every_kind_certainty_and_status_in_order():
    page = (Path(__file__).parents[2] / "docs" / "concepts.md").read_text()
    assert re.findall(r"^\| `?([a-z]+|\d)`? \|", page, re.M) == [
        *Kind,
        *Certainty,
        *map(str, ExitStatus),
    ]
