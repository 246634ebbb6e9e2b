"""Rewrites a lab's trace as the timed lines that an application's processes would have logged."""

from collections import Counter
from datetime import UTC, datetime, timedelta

START = datetime(2026, 3, 1, tzinfo=UTC)
ONLY_IN_TRACES = {"enqueue-requested", "read", "crash", "end-of-run"}


def as_recorded(trace, number, skews, rng):
    """Each actor becomes a process. With `skews`, each has a host whose clock is off by the next.

    `number` keeps this run's times, rows, hosts and job class apart from those of other runs.
    """
    lines, counts, offsets = [], Counter(), {}
    rows, published, open_in_request = {}, set(), None
    now = START + timedelta(minutes=number)
    for event in trace:
        kind, actor, job = event["event"], event.get("actor"), event.get("job_id")
        line = {key: value for key, value in event.items() if key != "connection"}
        if "entity" in event:
            line["entity"] = event["entity"].replace("orders=", f"order={number + 1}0")
        if kind == "enqueue-requested":
            rows[job] = line["entity"]
        if event.get("connection") == "request" and kind in ("begin", "commit", "rollback"):
            open_in_request = event["transaction"] if kind == "begin" else None
        # A queue's own retry is not logged as an enqueue.
        if kind in ONLY_IN_TRACES or (kind == "published" and job in published):
            continue
        if kind == "published":
            published.add(job)
            line["transaction"] = open_in_request if actor == "request" else None
        if job:
            line["job"], line["job_id"] = f"receipt{number}", f"{event['process']}/{job}"
            line["entity"] = rows[job]
        counts[actor] += 1
        now += timedelta(seconds=rng.choice([0.00002, 0.0005, 0.004, 0.15]))
        offset = offsets.setdefault(actor, skews[len(offsets) % len(skews)] if skews else 0)
        line["time"] = (now + timedelta(seconds=offset)).isoformat(timespec="microseconds")
        line["host"] = f"{actor}-{number}" if skews else f"host-{number}"
        line["process"], line["seq"] = f"{actor}-{number}", counts[actor]
        lines.append(line)
    return lines


def tie_of(job_id, lines):
    """How a job's enqueue stands to the write of its row.

    It is `outside` any transaction, in an `unrelated` one, or in the same one. There the two are
    `together`, unless a savepoint `parted` them by undoing only one.
    """
    enqueues = (x for x in lines if x["event"] == "published" and x["job_id"] == job_id)
    enqueue = next(enqueues, None)
    if not enqueue or not enqueue["transaction"]:
        return "outside"
    inside = [line for line in lines if line.get("transaction") == enqueue["transaction"]]
    writes = (x for x in inside if x["event"] == "write" and x.get("entity") == enqueue["entity"])
    if (write := next(writes, None)) is None:
        return "unrelated"
    kept = []
    for line in inside:
        if line["event"] == "rollback-to":
            while (kept[-1]["event"], kept[-1].get("savepoint")) != (
                "savepoint",
                line["savepoint"],
            ):
                kept.pop()
        else:
            kept.append(line)
    return "together" if (write in kept) == (enqueue in kept) else "parted"


def attempts_of(job_id, lines):
    return sum(line["event"] == "start" and line["job_id"] == job_id for line in lines)
