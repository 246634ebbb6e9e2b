import pytest
from typer.testing import CliRunner

from racekit.cli.commands import app
from tests.reports.browser import CHROMIUM, NoSandbox, open_browser


@pytest.fixture(scope="session")
def _chromium():
    if CHROMIUM is None:
        pytest.skip("Chromium is not installed. On Debian: apt install chromium-headless-shell")
    try:
        with open_browser() as browser:
            yield browser
    except NoSandbox:
        pytest.skip("Chromium has no usable sandbox. On Debian: apt install chromium-sandbox")


@pytest.fixture
def browser(_chromium):
    """Whichever page a test opens must load nothing else, and raise no error."""
    yield _chromium
    _chromium.settle()
    assert _chromium.errors == []
    assert len(_chromium.requests) == 1


@pytest.fixture
def report_of(tmp_path):
    """Runs a command in this process, which saves its imports, and returns the page."""

    def run(*arguments, status):
        page = tmp_path / "report.html"
        done = CliRunner().invoke(app, [*map(str, arguments), "--html", str(page)])
        assert done.exit_code == status, (done.output, done.exception)
        return page

    return run
