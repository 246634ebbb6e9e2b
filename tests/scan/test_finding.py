"""In `projects/`, a comment marks each enqueue that is `likely` or `suspect`. The rest are safe."""

import re
from functools import cache
from pathlib import Path

import pytest

from racekit.rule.project import Project
from racekit.rule.settings import Settings
from racekit.scan.finding import scan

PROJECTS = Path(__file__).parent / "projects"
NAMES = sorted(folder.name for folder in PROJECTS.iterdir())


@cache
def scanned(name):
    return scan(Project(PROJECTS / name), Settings())


def paths_to(project, function):
    found = (f for f in scanned(project).findings if f.site.function == function)
    return [[(call.place.function, call.guessed) for call in f.evidence.calls] for f in found]


@pytest.mark.parametrize("name", NAMES)
def test_finds_what_is_marked_and_nothing_else(name):
    marked = {
        (file.relative_to(PROJECTS / name).as_posix(), number): mark[1]
        for file in (PROJECTS / name).rglob("*.py")
        for number, line in enumerate(file.read_text().splitlines(), 1)
        if (mark := re.search(r"# (likely|suspect)$", line))
    }
    surest = {(f.site.file, f.site.line): f.certainty for f in reversed(scanned(name).findings)}
    assert surest == marked
    assert not scanned(name).unread


def test_a_path_runs_from_the_transaction_and_marks_its_guess():
    assert paths_to("blocks", "Courier.book_pickup") == [
        [("by_name_alone", True), ("Courier.book_pickup", False)]
    ]
    assert paths_to("blocks", "ping") == [
        [("enters_a_cycle", False), ("pong", False), ("ping", False)]
    ]


def test_each_faulty_callback_has_its_rule():
    rules = {f.site.function: f.evidence.rule for f in scanned("blocks").findings}
    assert (rules["called_and_not_passed"], rules["loops"], rules["aliases"]) == (
        "callback-called",
        "loop-variable",
        "wrong-alias",
    )


def test_the_surest_come_first_and_then_those_given_a_written_row():
    direct = [f for f in scanned("blocks").findings if len(f.evidence.calls) == 1]
    sure = [f for f in direct if not f.evidence.calls[0].guessed]
    order = [(f.certainty == "suspect", -f.evidence.weight) for f in sure]
    assert order == sorted(order)
    assert len(set(order)) > 2


def test_a_suspect_says_why():
    suspects = [f for name in NAMES for f in scanned(name).findings if f.certainty == "suspect"]
    assert suspects
    assert all(f.evidence.notes for f in suspects)


def test_a_save_names_the_call_that_opened_the_transaction():
    (finding,) = [f for f in scanned("receivers").findings if f.site.function == "tag_saved"]
    assert finding.evidence.transaction.words.startswith("get_or_create() in find_tag")
    assert finding.evidence.calls[0].through == "post_save"
