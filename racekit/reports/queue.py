"""`racekit queue status`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from rich.table import Table

from racekit.reports.console import console, plain, print_table
from racekit.text import count

Rows = Sequence[Mapping[str, Any]]

DEAD_SHOWN = 20
_COUNTS = ("due", "scheduled", "retrying", "dead")


def show(queues: Rows, running: Rows, dead: Rows) -> None:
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
    if running:
        terminal.print(plain(f"\n{_longest_running(running)}"))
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


def _longest_running(running: Rows) -> str:
    job = running[0]
    name = f"job {job['id']} ({job['task']})"
    if not job["is_exact"]:
        name = f"a batch of {job['batch_size']:,} that began with {name}"
    place = f"in the queue {job['queue']}, on the server's process {job['pid']}"
    if job["seconds"] is None:
        line = f"Running: {name}, {place}."
    else:
        line = f"Running longest: {name}, for {max(job['seconds'], 0):,.0f} s, {place}."
    if untimed := sum(each["seconds"] is None for each in running):
        line += (
            f" This role cannot see the start of {count(untimed, 'running job')}: "
            "use the workers' role, or one with pg_read_all_stats."
        )
    return line
