"""Files in another Python's syntax, and source that is too deep, too long or goes in circles."""

import pytest

from racekit.rule.project import Project
from racekit.rule.settings import Settings
from racekit.scan.finding import scan
from racekit.scan.flow.state import MOST_CALLS
from racekit.scan.reading.codebase import MOST_BYTES

HEAD = """from celery import shared_task
from django.db import transaction
@shared_task
def ship(): ...
"""
BUG = """
@transaction.atomic
def place(order):
    order.save()
    ship.delay()
"""


def scan_of(root, **modules):
    for name, text in modules.items():
        (root / f"{name}.py").write_bytes(text.encode())
    return scan(Project(root), Settings())


def chain(length, last):
    links = (f"def f{n}(order):\n    return f{n + 1}(order)\n" for n in range(length))
    return "".join([*links, f"def f{length}(order):\n    {last}\n"])


@pytest.mark.parametrize(
    "code",
    [
        "type Pair[T] = tuple[T, T]",
        "def first[T: (int, list[str]), *Ts](x: T): ...",
        "class Box[\n    T,\n](Base): ...",
        "try: ...\nexcept KeyError, errors.Gone: ...",
        'x = f"{row["é"]!r:>{width}} {{ {"#"}" + "it\'s" # f"{',
        "x = f'{\n    ', '.join(f'{n:'>3}' for n in y)\n}'",
        'x = t"{name}" rf"\\{name}"',
        "lazy import json\nlazy from os import path",
        'print "old"\ntry: run(async=True, mode=0755)\nexcept KeyError, e: raise Gone, ur"why"',
    ],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_another_pythons_syntax_keeps_its_findings_and_their_lines(tmp_path, code, line_end):
    text = HEAD + code + BUG
    found = scan_of(tmp_path, shop=text.replace("\n", line_end))
    assert not found.unread
    assert [f.site.line for f in found.findings] == [text.count("\n")]


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("def broken(:", "cannot parse it at line 1"),
        ("x = " + "(" * 500 + ")" * 500, "nested more deeply"),
        ("x = a" + ".b()" * 20_000, "nested more deeply"),
        ("def f(): ...\n" + "# filler\n" * (MOST_BYTES // 8), "larger than 2 MB"),
    ],
    ids=["syntax", "brackets", "chain", "size"],
)
def test_a_file_that_cannot_be_read_is_named_and_the_rest_are_scanned(tmp_path, text, reason):
    found = scan_of(tmp_path, bad=text, shop=HEAD + BUG)
    assert [(each.file, reason in each.reason) for each in found.unread] == [("bad.py", True)]
    assert len(found.findings) == 1


def test_generated_tables_are_no_obstacle(tmp_path):
    arms = "".join(f"elif x == {n}:\n    y = {n}\n" for n in range(300))
    found = scan_of(
        tmp_path,
        data="ROWS = [\n" + "    (1, 2),\n" * (MOST_BYTES // 10) + "]",
        arms=f"if x:\n    y = 0\n{arms}z = {' + '.join('x' * 900)}",
    )
    assert not found.unread


def test_a_long_path_is_followed_and_a_longer_one_is_reported(tmp_path):
    start = "@transaction.atomic\ndef place(order):\n    order.save()\n    f0(order)\n"
    found = scan_of(tmp_path, shop=HEAD + start + chain(MOST_CALLS - 2, "ship.delay()"))
    assert [len(f.evidence.calls) for f in found.findings] == [MOST_CALLS]
    found = scan_of(tmp_path, shop=HEAD + start + chain(3000, "ship.delay()"))
    assert [each.reason for each in found.unread] == ["a path from it has more than 50 calls"]


def test_a_write_counts_from_any_depth(tmp_path):
    bug = BUG.replace("order.save()", "f0(order)")
    found = scan_of(tmp_path, shop=HEAD + bug + chain(3000, "order.save()"))
    assert ([f.certainty for f in found.findings], found.unread) == (["likely"], [])


def test_circles_of_imports_classes_and_closures_end(tmp_path):
    found = scan_of(
        tmp_path,
        one="from two import *\nfrom two import b as a, B\nclass A(B): ...\nA().go(a())",
        two="from one import *\nfrom one import a as b, A\nclass B(A): ...\nB.go(b.c)",
        grows=(
            "import redis\n"
            "def wrap(work, client):\n"
            "    work()\n"
            "    wrap(lambda: work(), client.get()[0])\n"
            "    wrap(lambda: [work()], [client.pop()])\n"
            "wrap(print, redis.Redis())"
        ),
        shop=HEAD + BUG,
    )
    assert (len(found.findings), found.unread) == (1, [])
