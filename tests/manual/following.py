"""Follows a page of the manual: takes its fenced blocks as written, and notes which it has used."""

import os
import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parents[2]
PAGES = [PROJECT / "README.md", *sorted(PROJECT.glob("docs/*.md"))]
# Output, diagrams, and the settings of a Rails application.
NOT_RUNNABLE = ("text", "ruby")


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def runnable(page):
    return [text for language, text in blocks(page) if language not in NOT_RUNNABLE]


def program(name):
    """The reader's own code, which the manual leaves out."""
    return (Path(__file__).parent / "projects" / f"{name}.py").read_text("utf-8")


def name_of_test(page):
    return f"test_{page.stem.lower().replace('-', '_')}"


class Manual:
    def __init__(self, page, folder):
        self.folder = folder
        self.unused = runnable(page)
        self._page = page
        foreign = ("PYTEST_", "DJANGO_", "CELERY_", "RACEKIT_")
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)}
        self.environment["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment["COLUMNS"] = "100"

    def block(self, words):
        """The first block that has these words."""
        text = next((text for _, text in blocks(self._page) if words in text), None)
        assert text, f"no block of {self._page.name} has {words!r}"
        self.unused = [other for other in self.unused if other != text]
        return text

    def filled(self, name):
        """A program, with the block that has those words in place of each `# BLOCK: words`."""
        return re.sub(r"# BLOCK: (.*)", lambda mark: self.block(mark[1]), program(name))

    def write(self, name, *parts):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(parts), "utf-8")
        return path

    def follow(self, words, *statuses, instead=None):
        """Types each line of a block, with `instead` filled in, and returns each one's output."""
        text = self.block(words)
        for placeholder, value in (instead or {}).items():
            assert placeholder in text
            text = text.replace(placeholder, value)
        return [self.type(*step) for step in zip(text.splitlines(), statuses, strict=True)]

    def type(self, line, status=0):
        if line.startswith("cd "):
            self.folder /= line.removeprefix("cd ")
            return ""
        done = subprocess.run(
            line,
            shell=True,
            cwd=self.folder,
            env=self.environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        assert done.returncode == status, f"{line}\n{done.stdout}"
        return done.stdout

    def python(self, *parts):
        return self.type(f"python {self.write('example.py', *parts).name}")

    def quotes(self, words, output):
        """Checks a block of output, in which `...` stands for anything."""
        pieces = [" ".join(piece.split()) for piece in re.split(r"\n|\.\.\.", self.block(words))]
        in_order = ".*".join(map(re.escape, filter(None, pieces)))
        assert re.search(in_order, " ".join(output.split())), output
