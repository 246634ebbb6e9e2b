"""What the manual says outside its fenced blocks."""

import re
import shlex

import pytest
from typer.main import get_command

import racekit
from racekit import queue
from racekit.cli import standalone
from racekit.cli.commands import app
from tests.manual.following import PAGES, PROJECT

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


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
def test_commands_and_names_in_the_text_exist(page):
    for span in re.findall(r"`([^`\n]+)`", page.read_text()):
        if name := re.match(r"@?racekit\.(\w+)\(", span):
            assert name[1] in racekit.__all__, span
        for line in re.findall(r"(?:^|&& )racekit ([a-z][^&]*)", span):
            command, words = get_command(app), shlex.split(line)
            while hasattr(command, "commands") and words and words[0] != "...":
                command = command.commands[words.pop(0)]
            known = {name for parameter in command.params for name in parameter.opts}
            if command.name in standalone.COMMANDS:
                usage = standalone.parser_of(command.name).format_help()
                known = set(re.findall(r"--[\w-]+", usage))
            assert {word for word in words if word.startswith("--")} <= known, span
