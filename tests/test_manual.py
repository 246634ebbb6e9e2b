import ast
import re
import shlex
from pathlib import Path

import pytest
from typer.main import get_command

import racekit
from racekit import queue
from racekit.cli import app

PROJECT = Path(__file__).parents[1]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_the_reference_lists_all_that_is_public():
    listed = set(re.findall(r"`(.*?)`", (PROJECT / "docs" / "reference.md").read_text()))
    commands = [f"racekit {name}" for name in get_command(app).commands]
    assert {*racekit.__all__, *queue.__all__, *commands} <= listed


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)


@each_page
def test_examples_use_options_and_names_that_exist(page):
    for line in re.findall(r"^racekit .*", "\n".join(blocks(page, "sh")), re.M):
        command, words = get_command(app), shlex.split(line.rstrip("\\"), comments=True)[1:]
        while hasattr(command, "commands") and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {name for parameter in command.params for name in parameter.opts}
        assert {word.partition("=")[0] for word in words if word.startswith("--")} <= known, line
    for block in blocks(page, "python"):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.Attribute) and getattr(node.value, "id", "") == "racekit":
                assert hasattr(racekit, node.attr), node.attr
