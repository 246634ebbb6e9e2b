"""`racekit queue status`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rich.table import Table

from racekit.reports.console import console, plain, print_table
from racekit.text import count

DEAD_SHOWN = 20
_COUNTS = ("due", "scheduled", "retrying", "dead")


def show(queues: Sequence[Mapping[str, Any]], dead: Sequence[Mapping[str, Any]]) -> None:
    terminal = console()
    if not queues:
        terminal.print("No job is waiting, running or dead.")
        return
    table = Table("queue", box=None, pad_edge=False)
    for heading in ("due or running", *_COUNTS[1:], "oldest due"):
        table.add_column(heading, justify="right")
    for queue in queues:
        age = queue["oldest_due_seconds"]
        counts = (f"{queue[name]:,}" for name in _COUNTS)
        table.add_row(plain(queue["queue"]), *counts, "" if age is None else f"{age:,.0f} s")
    print_table(terminal, table)
    if not dead:
        return
    table = Table("id", "task", "died", "last error", box=None, pad_edge=False)
    for job in dead:
        last_line = (job["error"] or "").strip().rpartition("\n")[2][:200]
        died = f"{job['died_at']:%Y-%m-%d %H:%M}"
        table.add_row(str(job["id"]), plain(job["task"]), died, plain(last_line))
    total = sum(queue["dead"] for queue in queues)
    more = f", the newest {len(dead)} shown (--json has all)" if total > len(dead) else ""
    terminal.print(f"\n{count(total, 'dead job')}{more}:")
    print_table(terminal, table)
    terminal.print("Run them again with `racekit queue requeue ID...` or `--all`.")
