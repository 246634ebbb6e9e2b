"""psycopg 3 would change a psycopg2 project's driver, so such a project installs racekit alone."""

import subprocess
import sys
from pathlib import Path

from uv import find_uv_bin

CHECKOUT = Path(__file__).parents[2]
APPLICATION_NEEDS = ["pytest", "django", "psycopg2-binary", "celery"]


def test_the_guard_works_after_an_install_with_no_dependencies(run_project, tmp_path):
    uv, python = find_uv_bin(), tmp_path / "bin" / "python"
    subprocess.run([uv, "venv", "--quiet", "--python", sys.executable, tmp_path], check=True)
    install = [uv, "pip", "install", "--quiet", "--python", python]
    subprocess.run([*install, *APPLICATION_NEEDS], check=True)
    subprocess.run([*install, "--no-deps", "--refresh-package", "racekit", CHECKOUT], check=True)
    installed = {path.name for path in tmp_path.glob("lib/*/site-packages/*")}
    assert installed.isdisjoint({"duckdb", "psycopg", "rich", "typer"})

    run = run_project("django_plain", python)

    assert run.status == 0, run.output
    node_ids = run.passed("test_celery_task")
    (finding,) = run.entries("findings", node_ids[0])
    assert (finding["job"], finding["tests"]) == ("club.jobs.welcome", sorted(node_ids))
    assert "club/members.py" in run.output
