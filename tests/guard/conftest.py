"""Runs pytest with the guard on the projects in `projects/`."""

import ast
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import pytest

from tests.environments import environment_for
from tests.redis_server import running_redis

PROJECTS = Path(__file__).parent / "projects"


@dataclass
class ProjectRun:
    root: Path
    status: int
    output: str
    report: dict

    def passed(self, test_name=r"\w+"):
        """The node ids of a test function, one for each way in which it was run."""
        return re.findall(rf"^PASSED (\S+::{test_name}(?:\[\S+\])?)$", self.output, re.MULTILINE)

    def entries(self, section, node_id):
        return [entry for entry in self.report[section] if node_id in entry["tests"]]

    def source_at(self, place):
        """As "function: code", so that no expectation depends on a line number."""
        source = (self.root / place["file"]).read_text()
        code = source.splitlines()[place["line"] - 1].strip()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first_line = min(part.lineno for part in (node, *node.decorator_list))
                if first_line <= place["line"] <= node.end_lineno:
                    return f"{node.name}: {code}"
        return code


@pytest.fixture(scope="session")
def run_project(server, tmp_path_factory):
    """Each project runs once, however many tests read its report."""

    @cache
    def run(name, python=sys.executable, mode="report"):
        root, report = PROJECTS / name, tmp_path_factory.mktemp(name) / "report.json"
        command = [python, "-m", "pytest", "-rfEp", "--color=no", "-p", "no:cacheprovider"]
        command += ["--racekit", "--racekit-mode", mode, "--racekit-json", report]
        with server.scratch() as scratch, running_redis() as redis_url:
            environment = environment_for(scratch) | {"REDIS_URL": redis_url}
            done = subprocess.run(
                command, cwd=root, env=environment, capture_output=True, text=True, timeout=240
            )
        found = json.loads(report.read_text()) if report.exists() else {}
        return ProjectRun(root, done.returncode, done.stdout + done.stderr, found)

    return run
