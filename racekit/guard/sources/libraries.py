"""What an enqueue looks like in each queue library.

The patterns match the route from an import to a value: after `app = Celery()`, a function under
`@app.task(bind=True)` is `celery.Celery().task()()`.
"""

import re

_DECORATED = r"(\(\)){1,2}"

_CELERY = r"celery\.(\w+\.)*(Celery\(\)|current_app)"
_CANVAS = r"celery\.(canvas\.)?(chain|group|chord)\(\)"
_CELERY_TASK = (
    rf"(({_CELERY}\.(task|register_task)|celery\.(app\.)?shared_task){_DECORATED}"
    rf"|({_CELERY}|celery(\.\w+)*)\.(Task|[sS]ignature|subtask)\(\)|{_CELERY}\.tasks\[\]|{_CANVAS})"
    r"(\.(s|si|signature|subtask|chunks|group|map|starmap|set|clone|on_error)\(\))*"
)
_RQ = r"(django_)?rq\.(\w+\.)*"
_DRAMATIQ = r"dramatiq\.(\w+\.)*"
_HUEY = r"(huey\.(\w+\.)*(\w*Huey\(\)|djhuey(\.HUEY)?)|django_huey)"
_HUEY_TASK = rf"{_HUEY}\.(db_|on_commit_|context_)?(periodic_)?task\(\)\(\)"
_PROCRASTINATE = r"procrastinate\.(\w+\.)*(App\(\)|Blueprint\(\)|app)"

ENQUEUE_METHOD = re.compile(
    "|".join(
        (
            rf"{_CELERY_TASK}\.(delay|apply_async)(_on_commit)?",
            rf"{_CELERY}\.send_task",
            rf"{_RQ}(Queue|DjangoRQ|get_queue)\(\)\.(enqueue(_(call|at|in|many|job))?|schedule_job)",
            rf"{_RQ}job{_DECORATED}\.(delay|enqueue)",
            r"django_rq\.(queues\.)?enqueue",
            rf"{_DRAMATIQ}(actor{_DECORATED}|(Generic)?Actor(\(\))?)\.send(_with_options)?",
            rf"{_DRAMATIQ}(pipeline|group)\(\)\.run",
            rf"{_DRAMATIQ}(\w*Broker|get_broker)\(\)\.enqueue",
            rf"{_HUEY_TASK}\.(schedule|map)",
            rf"{_HUEY}\.enqueue",
            r"arq\.(\w+\.)*(create_pool|ArqRedis)\(\)\.enqueue_job",
            r"taskiq\w*\..*\.kiq",
            rf"django[._]tasks\.(base\.)?(task{_DECORATED}|Task\(\))(\.using\(\))*\.a?enqueue",
            rf"{_PROCRASTINATE}\.(task{_DECORATED}(\.configure\(\))?|configure_task\(\))"
            r"\.(batch_)?defer(_async)?",
            r"pgqueuer\..*(Queries(\.from_\w+)?\(\)|\.queries)\.enqueue",
        )
    )
)
ENQUEUES_WHEN_CALLED = re.compile(f"{_HUEY_TASK}|{_CANVAS}")

UNMISTAKABLE_METHODS = {
    "delay_on_commit": b"celery",
    "apply_async_on_commit": b"celery",
    "send_with_options": b"dramatiq",
    "enqueue_job": b"arq",
    "kiq": b"taskiq",
    "defer_async": b"procrastinate",
}
"""These count on an object of unknown origin, in a project that uses their library."""

CELERY_OPTIONS = frozenset(
    {"kwargs", "countdown", "eta", "expires", "headers", "link", "link_error", "priority", "queue"}
)
"""These tell Celery's `apply_async` from that of a process pool."""

PACKAGES = re.compile(
    r"(celery|(django_)?rq|dramatiq|(django_)?huey|arq|taskiq\w*|django(_tasks)?|procrastinate"
    r"|pgqueuer)\b"
)
MARKERS = {
    b"celery": (b".delay", b".apply_async", b".send_task", b"from celery"),
    b"rq": (b"enqueue", b".delay", b".schedule_job"),
    b"dramatiq": (b".send", b"dramatiq"),
    b"huey": (b"huey", b".enqueue"),
    b"arq": (b".enqueue_job",),
    b"taskiq": (b".kiq",),
    b"tasks": (b"enqueue",),
    b"procrastinate": (b".defer", b".batch_defer"),
    b"pgqueuer": (b".enqueue",),
}
"""A file is parsed only if it has a marker of a library that the project imports."""
