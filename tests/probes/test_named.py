"""A project's own enqueue functions."""

import asyncio
import sys
from importlib import import_module
from pathlib import Path
from unittest import mock

import pytest

from racekit.probes import registry, stream
from racekit.probes.mocks import MOCKS
from racekit.probes.named import named_function


class Published(stream.Listener):
    def __init__(self):
        self.seen = []

    def after_publish(self, publication):
        self.seen.append(publication)


@pytest.fixture(autouse=True)
def published(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parent / "projects")
    listener = Published()
    with stream.listening(listener):
        yield listener.seen
    for name in ("bakery", "bakery.jobs", "bakery.views"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize("import_first", [False, True])
@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("bakery.jobs.enqueue", lambda jobs: jobs.enqueue("bake", 7)),
        ("bakery.jobs:enqueue", lambda _: import_module("bakery.views").later("bake", 7)),
        ("bakery.jobs.enqueue_async", lambda jobs: asyncio.run(jobs.enqueue_async("bake", 7))),
        ("bakery.jobs:Queue.push", lambda jobs: jobs.Queue().push("bake", 7)),
        ("bakery.jobs.Queue.push_static", lambda jobs: jobs.Queue().push_static("bake", 7)),
        ("bakery.jobs.Queue.push_class", lambda jobs: jobs.Queue.push_class("bake", 7)),
        ("bakery.jobs:default.push", lambda jobs: jobs.default.push("bake", 7)),
    ],
)
def test_a_call_is_published_until_the_probe_is_removed(published, name, call, import_first):
    if import_first:
        import_module("bakery.views")
    with registry.probing([named_function(name)]):
        assert ("bakery" in sys.modules) is import_first
        jobs = import_module("bakery.jobs")
        assert call(jobs) == "queued"
    assert call(jobs) == "queued"
    assert [(p.library, p.job, p.args, p.stored_by, p.result) for p in published] == [
        (name, "bake", (7,), "write", "queued")
    ]


def test_the_job_is_named_after_the_first_argument_where_it_can_be(published):
    def bake():
        pass

    with registry.probing([named_function("bakery.jobs.enqueue")]):
        enqueue = import_module("bakery.jobs").enqueue
        enqueue(bake)
        enqueue(job="slice")
        enqueue(7)
    assert [(p.job, p.function) for p in published] == [
        ("bake", bake),
        ("slice", None),
        ("enqueue", None),
    ]


def test_mocks_are_recovered(published):
    names = ("bakery.jobs.enqueue", "bakery.jobs:Queue.push")
    with (
        registry.probing([*MOCKS, *map(named_function, names)]),
        mock.patch("bakery.views.later"),
        mock.patch("bakery.jobs.Queue.push"),
    ):
        import_module("bakery.views").later("bake", 7)
        import_module("bakery.jobs").Queue().push("slice", 8)
    assert [(p.job, p.args, p.mocked) for p in published] == [
        ("bake", (7,), True),
        ("slice", (8,), True),
    ]


@pytest.mark.parametrize("name", ["bakery.jobs:Queue.push", "bakery.jobs:default.push"])
def test_a_method_may_be_replaced_on_one_instance(published, name):
    with registry.probing([*MOCKS, named_function(name)]), pytest.MonkeyPatch.context() as patch:
        queue = import_module("bakery.jobs").default
        patch.setattr(queue, "push", mock.Mock())
        queue.push("bake", 7)
    assert [(p.job, p.args, p.mocked) for p in published] == [("bake", (7,), True)]


def test_a_suppressed_job_does_not_reach_the_function():
    class Suppressing(stream.Listener):
        def before_publish(self, publication):
            publication.suppressed = True

    with registry.probing([named_function("bakery.jobs.enqueue")]), stream.listening(Suppressing()):
        assert import_module("bakery.jobs").enqueue("bake") != "queued"


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("bakery.jobs.enqeue", "does not exist: bakery.jobs has no 'enqeue'"),
        ("bakery.jobs:Queue.pull", "does not exist: bakery.jobs.Queue has no 'pull'"),
        ("bakery.jbos.enqueue", "does not exist: bakery has no 'jbos'"),
        ("bakrey.jobs.enqueue", "does not exist: there is no module bakrey"),
        ("bakery.jobs.LIMIT", "not a function"),
        ("bakery", "is not a name like"),
        ("", "is not a name like"),
    ],
)
def test_a_wrong_name_is_a_problem(name, message):
    probe = named_function(name)
    with registry.probing([probe]):
        import_module("bakery.jobs")
        assert not probe.attached
        assert name in probe.problem and message in probe.problem
