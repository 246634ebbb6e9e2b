"""What every command's options have in common."""

import re

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from racekit.cli import standalone
from racekit.cli.commands import app
from racekit.durations import parse_duration
from racekit.errors import RacekitError
from tests.manual.following import PAGES


@pytest.mark.parametrize(
    ("command", "file"),
    [
        ("run checkout --html", "mine.py"),
        ("run checkout --trace", "mine.py"),
        ("matrix --html", "mine.py"),
        ("matrix --markdown", "mine.py"),
        ("analyze worker.log --html", "web.log"),
        ("analyze worker.log --csv", "web.log"),
        ("analyze worker.log --csv", "postgresql.csv"),
        ("new", "mine.py"),
    ],
)
def test_no_output_replaces_a_script_or_a_log(tmp_path, command, file):
    (precious := tmp_path / file).write_text("precious\n")
    done = CliRunner().invoke(app, [*command.split(), str(precious)])
    assert isinstance(done.exception, RacekitError)
    assert str(precious) in str(done.exception)
    assert precious.read_text() == "precious\n"


def options_of(command):
    yield from (option for option in command.params if option.opts[0].startswith("--"))
    for subcommand in getattr(command, "commands", {}).values():
        yield from options_of(subcommand)


def test_every_option_has_help():
    assert [option.opts for option in options_of(get_command(app)) if not option.help] == []


def test_every_option_is_in_the_manual():
    described = set(re.findall(r"--[\w-]+", "\n".join(page.read_text() for page in PAGES)))
    assert {name for option in options_of(get_command(app)) for name in option.opts} <= described
    for name in standalone.COMMANDS:
        assert set(re.findall(r"--[\w-]+", standalone.parser_of(name).format_help())) <= described


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("50ms", 0.05),
        (".5s", 0.5),
        (" 15 Minutes ", 900),
        ("2H", 7200),
        ("30 days", 2_592_000),
        ("3M", None),
        ("30", None),
        ("-1s", None),
        ("1 fortnight", None),
    ],
)
def test_a_duration_is_read_or_refused(text, seconds):
    assert parse_duration(text) == seconds


def test_run_and_matrix_take_the_same_spellings(racekit):
    options = ["--fault", "none,rollback", "--fault", "broker-down", "--timeout", "2m", "--json"]
    cells = racekit("matrix", "--strategy", "direct", *options).json["cells"]
    assert [cell["fault"] for cell in cells] == ["none", "rollback", "broker-down"]
    assert "several faults at once need --search" in racekit("run", "checkout", *options).words
