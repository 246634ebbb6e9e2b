"""The text that the scan and the guard share, for findings at a line of source."""

from __future__ import annotations

import json
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from racekit.findings import Certainty, Finding, Kind
from racekit.rule.call_paths import ANY, CallPath
from racekit.scan.fixing.results import Replacement
from racekit.text import count, printable
from racekit.wording import KINDS

WIDTH, SITES_IN_FULL, PATHS_SHOWN, _LISTED = 100, 10, 3, 20
NOT_OBSERVED, BASELINE_GONE = "Not observed", "Baseline entries that were not found"
IN_THE_TESTS, LEAVES_OPEN = "In the tests", "What that leaves open"
NAME_THE_ENQUEUE = (
    "If the project has its own enqueue function, name it in pyproject.toml: [tool.racekit] "
    'enqueue = ["shop.jobs.enqueue"]'
)


def job_name(job: str) -> str:
    return "a job" if job == ANY else job


def label(finding: Finding[Any]) -> str:
    sure = finding.certainty is Certainty.PROVEN
    return f"{finding.kind}" + ("" if sure else f" ({finding.certainty})")


def headline(finding: Finding[Any]) -> str:
    job, kind = job_name(finding.job), label(finding)
    match finding.kind:
        case Kind.EARLY:
            missing = ", effect missing" if finding.effect_lost else ""
            return f"{kind}{missing}: {job} reads the state from before the commit"
        case Kind.LOST:
            return f"{kind}: {job} is never published, though its write commits"
        case Kind.PHANTOM:
            return f"{kind}: {job} is published for a write that is rolled back"
        case Kind.LATENT:
            tense = "is" if finding.certainty is Certainty.PROVEN else "would be"
            return f"{kind}: {job} {tense} published before its transaction commits"
    return f"{kind}: {job}. {KINDS[finding.kind].meaning}"


def allow_entry(path: CallPath) -> str:
    names = path._asdict()
    entry = ", ".join(f"{key} = {json.dumps(names[key], ensure_ascii=False)}" for key in names)
    return printable(f'allow = [{{{entry}, reason = "..."}}]')


def baseline_entry(path: CallPath) -> str:
    caller = "" if path.caller == ANY else f", from {path.caller}"
    return f"{job_name(path.job)} in {path.function}{caller}"


def lines_of(replacement: Replacement) -> str:
    lines = str(replacement.line)
    if replacement.end_line > replacement.line:
        lines += f"-{replacement.end_line}"
    return f"{replacement.file}:{lines}"


def edit(title: str, replacement: Replacement) -> Iterator[str]:
    yield f"  {title}: replace {lines_of(replacement)} with"
    yield textwrap.indent(replacement.code, "    ")
    if replacement.imports:
        yield f"  Import: {'; '.join(replacement.imports)}"
    yield wrapped(replacement.words)


def caveats(test_changes: Iterable[str], left_open: Iterable[str]) -> Iterator[str]:
    """What many fixes share, so that it is said once."""
    for title, sentences in (IN_THE_TESTS, test_changes), (LEAVES_OPEN, left_open):
        yield from (wrapped(f"{title}: {words}") for words in dict.fromkeys(sentences) if words)


def more_paths(number: int) -> str:
    return f"  and {count(number, 'more path')}, which -v lists"


def more_sites(number: int) -> str:
    return f"{count(number, 'more site')}, which -v shows with their fixes"


def section(title: str, entries: Sequence[str], *, everything: bool) -> Iterator[str]:
    if entries:
        yield printable(f"{title}:")
        yield from (printable(entry) for entry in entries[: None if everything else _LISTED])
        if len(entries) > _LISTED and not everything:
            yield f"  and {len(entries) - _LISTED} more, which -v lists"
        yield ""


def joined(lines: Iterable[str]) -> str:
    return printable("\n".join(line for line in lines if line.strip()))


def wrapped(text: str) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent="  ",
        subsequent_indent="    ",
        break_long_words=False,
        break_on_hyphens=False,
    )
