"""Rails logs written as short histories: steps split by `;`, with the worker's marked by `w`."""

from datetime import datetime, timedelta

_JOB = "ReceiptJob (Job ID: {id})"
_SQL = "  {} (0.2ms)  {}"
_MESSAGES = {
    "begin": _SQL.format("TRANSACTION", "BEGIN"),
    "commit": _SQL.format("TRANSACTION", "COMMIT"),
    "rollback": _SQL.format("TRANSACTION", "ROLLBACK"),
    "savepoint": _SQL.format("TRANSACTION", "SAVEPOINT active_record_1"),
    "rollback-to": _SQL.format("TRANSACTION", "ROLLBACK TO SAVEPOINT active_record_1"),
    "restart": _SQL.format("TRANSACTION", "ROLLBACK AND CHAIN"),
    "cut-short": _SQL.format("TRANSACTION", "ROLLBACK TO SAVEPOINT act"),
    "update": _SQL.format(
        "Order Update",
        'UPDATE "orders" SET "status" = $1 WHERE "orders"."id" = $2'
        '  [["status", "paid"], ["id", 7]]',
    ),
    "insert": _SQL.format("Order Create", 'INSERT INTO "orders" ("total") VALUES ($1)'),
    "audit": _SQL.format("Audit Create", 'INSERT INTO "audits" ("action") VALUES ($1)'),
    "job-row": _SQL.format("SolidQueue::Job Create", 'INSERT INTO "solid_queue_jobs" ("id")'),
    "select": _SQL.format(
        "Order Load", 'SELECT "orders".* FROM "orders" WHERE "orders"."id" = $1  [["id", 7]]'
    ),
    "cached": _SQL.format(
        "CACHE Order Load", 'SELECT "orders".* FROM "orders" WHERE "orders"."id" = $1  [["id", 7]]'
    ),
    "enqueue": f"Enqueued {_JOB} to {{adapter}}(default) with arguments: {{arguments}}",
    "bulk": "Enqueued 2 jobs to {adapter} (2 ReceiptJob)",
    "start": f"Performing {_JOB} from {{adapter}}(default) enqueued at 2026-03-01T10:00:00Z "
    "with arguments: {arguments}",
    "now": f"Performing {_JOB} from {{adapter}}(default) with arguments: {{arguments}}",
    "done": f"Performed {_JOB} from {{adapter}}(default) in 2.5ms",
    "retry": f"Retrying {_JOB} after 1 attempts in 3 seconds, due to a "
    "ActiveRecord::RecordNotFound (Couldn't find Order with 'id'=7).",
    "discard": f"Discarded {_JOB} due to a ActiveJob::DeserializationError (Error while trying "
    "to deserialize arguments: Couldn't find Order with 'id'=7).",
    "completed": "Completed 200 OK in 9ms",
    "rails-7.1": "=> Rails 7.1.3 application starting in production",
    "rails-7.2": "=> Rails 7.2.1 application starting in production",
}
REQUEST = "[0f8fad5b-d9cb-469f-a165-70867728950e] "
JOB_ID = "7c9e6679-7425-40de-944b-e07fc1f90ae7"


def rails_log(history, *, tags=REQUEST, adapter="Sidekiq", arguments="7"):
    """A step marked `j` is a job's, run by the request. One marked `u` is a worker's, untagged."""
    lines, job = [], f"[ActiveJob] [ReceiptJob] [{JOB_ID}] "
    for number, step in enumerate(history.split(";")):
        *marks, verb = step.split()
        pid, prefix = {"w": (2, job), "u": (2, ""), "j": (1, tags + job), "": (1, tags)}[
            "".join(marks)
        ]
        if not marks and verb in {"enqueue", "bulk"}:
            prefix += "[ActiveJob] "
        time = datetime(2026, 3, 1, 10) + timedelta(microseconds=10_001 * (number + 1))
        message = _MESSAGES[verb].format(id=JOB_ID, adapter=adapter, arguments=arguments)
        prefix = "" if verb.startswith("rails") else prefix
        lines.append(f"I, [{time.isoformat()} #{pid}]  INFO -- : {prefix}{message}")
    return lines
