"""An enqueue behind a mock is recovered, and the mock behaves as it always did."""

import asyncio
import sys
from functools import partial
from types import SimpleNamespace
from unittest.mock import DEFAULT, AsyncMock, MagicMock, Mock, call, patch

import pytest
from celery import Task
from rq import Queue

from racekit.libraries import QUEUES
from racekit.probes.enqueues.call_registry import declare_deferring
from racekit.probes.enqueues.read_bytecode import enqueued_by
from racekit.probes.mocks import MOCKS
from racekit.probes.registry import probing
from tests.probes.queues import shop

SHOP = shop.__name__
HERE = sys.modules[__name__]
RECEIPT = [("receipt", 1)]

HIDING_DELAY = {
    "patch": lambda: patch(f"{SHOP}.receipt.delay"),
    "below": lambda: patch.object(shop.receipt, "apply_async"),
    "send_task": lambda: patch.object(shop.app, "send_task"),
    "multiple": lambda: patch.multiple(shop.receipt, run=DEFAULT, delay=DEFAULT),
    "autospec": lambda: patch.object(shop.receipt, "delay", autospec=True),
    "new mock": lambda: patch.object(shop.receipt, "delay", new=Mock(name="named")),
    "new function": lambda: patch.object(shop.receipt, "delay", new=lambda value: None),
    "new method": lambda: patch.object(shop.receipt, "delay", new=[].append),
    "wraps": lambda: patch.object(shop.receipt, "delay", wraps=shop.receipt.delay),
    "class": lambda: patch.object(Task, "delay"),
    "class autospec": lambda: patch.object(Task, "apply_async", autospec=True),
    "class function": lambda: patch.object(Task, "delay", lambda task, value: None),
    "task": lambda: patch(f"{SHOP}.receipt"),
    "task autospec": lambda: patch(f"{SHOP}.receipt", autospec=True),
    "namespace": lambda: patch(f"{SHOP}.receipt", SimpleNamespace(delay=Mock())),
    "module": lambda: patch.object(HERE, "shop"),
}


@pytest.mark.parametrize("way", HIDING_DELAY)
def test_ways_to_hide_delay(heard, way):
    with HIDING_DELAY[way]():
        shop.receipt.delay(1)
    assert heard.jobs == RECEIPT
    assert heard.published[0].mocked
    assert heard.blind_spots == []
    shop.receipt.delay(1)
    assert [each.mocked for each in heard.published] == [True, False]


@pytest.mark.parametrize(
    ("target", "use", "job"),
    [
        ("receipt", lambda: shop.receipt.s(1).set(queue="q").apply_async(), ("receipt", 1)),
        ("receipt.si", lambda: shop.receipt.si(1).delay(), ("receipt", 1)),
        ("receipt", lambda: (shop.receipt.s(1) | shop.receipt.s()).delay(), ("receipt",)),
        ("group", lambda: shop.group([shop.receipt.s(1)]).apply_async(), ("receipt",)),
        ("group", lambda: shop.group(shop.receipt.s(n) for n in [1])(), ("group",)),
        ("chord", lambda: shop.chord([shop.receipt.s(1)])(shop.receipt.s()), ("receipt",)),
        ("app", lambda: shop.app.send_task("far.ship", [1]), ("ship", 1)),
        ("notify", lambda: shop.notify.send(1), ("notify", 1)),
        ("Remind", lambda: shop.Remind.send(1), ("Remind", 1)),
        ("Remind.send", lambda: shop.Remind.send(1), ("Remind", 1)),
        ("broker.enqueue", lambda: shop.notify.send(1), ("notify", 1)),
        ("index", lambda: shop.index(1), ("index", 1)),
        ("queue", lambda: shop.queue.enqueue(abs, 1, job_timeout=5), ("abs", 1)),
        ("Queue", lambda: shop.Queue("low").enqueue_in(60, abs, 1), ("abs", 1)),
        ("resize", lambda: shop.resize.delay(1), ("resize", 1)),
        ("resize.delay", lambda: shop.resize.delay(1), ("resize", 1)),
    ],
)
def test_other_things_to_mock(heard, mocker, target, use, job):
    mocker.patch(f"{SHOP}.{target}")
    use()
    assert heard.jobs == [job]


@pytest.mark.parametrize(
    ("target", "use"),
    [
        ("receipt", lambda: shop.receipt(1)),
        ("receipt", lambda: shop.receipt.s(1)),
        ("receipt", lambda: shop.receipt.apply([1]).get()),
        ("receipt", lambda: shop.receipt.delay_on_commit(1)),
        ("patient.delay", lambda: shop.patient.delay(1)),
        ("group", lambda: shop.group([shop.receipt.s(1)])),
        ("notify", lambda: shop.notify(1)),
        ("index", lambda: shop.index.call_local(1)),
        ("resize", lambda: shop.resize(1)),
        ("queue", lambda: shop.queue.enqueue(abs, 1, pipeline=Mock())),
        ("Parcel.delay", lambda: shop.Parcel().delay(1)),
        ("Parcel", lambda: shop.Parcel().delay(1)),
    ],
)
def test_what_is_no_enqueue(heard, mocker, target, use):
    replacement = mocker.patch(f"{SHOP}.{target}")
    use()
    assert replacement.mock_calls
    assert heard.published == heard.blind_spots == []


@pytest.mark.parametrize(
    ("client", "target", "use"),
    [
        ("app", "receipt.delay", lambda: shop.receipt.delay(1)),
        ("app", "app.send_task", lambda: shop.app.send_task("far.ship")),
        ("app", "group", lambda: shop.group([shop.receipt.s(1)]).delay()),
        ("broker", "notify", lambda: shop.notify.send(1)),
        ("huey", "index", lambda: shop.index(1)),
        ("huey", "huey.enqueue", lambda: shop.index(1)),
        ("queue", "queue.enqueue", lambda: shop.queue.enqueue(abs, 1)),
        ("queue", "resize.delay", lambda: shop.resize.delay(1)),
    ],
)
def test_a_mock_publishes_nothing_while_its_client_would_wait(heard, mocker, client, target, use):
    mocker.patch.dict(vars(getattr(shop, client)))
    mocker.patch(f"{SHOP}.{target}")
    declare_deferring(getattr(shop, client), lambda job: True)
    use()
    assert heard.published == []
    declare_deferring(getattr(shop, client), lambda job: False)
    use()
    assert len(heard.published) == 1


def test_the_mock_is_unchanged(heard):
    with patch.object(Task, "delay", side_effect=["first", OSError]) as delay:
        assert shop.receipt.delay is delay
        assert shop.receipt.delay(1) == "first"
        with pytest.raises(OSError):
            shop.invoice.delay(2)
    assert delay.mock_calls == [call(1), call(2)]
    assert heard.jobs == [("receipt", 1), ("invoice", 2)]
    assert isinstance(heard.published[1].error, OSError)


def test_a_side_effect_that_is_the_task_runs_as_a_job(heard):
    with patch.object(shop.receipt, "delay", side_effect=shop.receipt):
        assert shop.receipt.delay(1) == 1
    assert (heard.jobs, len(heard.runs)) == (RECEIPT, 1)


def test_an_async_mock_publishes_when_awaited(heard):
    with patch.object(shop.receipt, "delay", new_callable=AsyncMock):
        pending = shop.receipt.delay(1)
        assert heard.jobs == []
        asyncio.run(pending)
    assert heard.jobs == RECEIPT


def test_monkeypatch_with_a_function_and_with_a_mock(heard):
    def counting(value):
        counting.calls += 1

    counting.calls = 0
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr(shop, "index", counting)
        monkeypatch.setattr(f"{SHOP}.notify", MagicMock())
        shop.index(1)
        shop.notify.send(2)
        assert shop.index.calls == 1
    assert heard.jobs == [("index", 1), ("notify", 2)]


def test_assignment_and_injection(heard):
    shop.invoice.delay = Mock()
    try:
        shop.invoice.delay(1)
    finally:
        del shop.invoice.delay
    Mock(spec=Queue).enqueue(abs, 2)
    assert heard.jobs == [("invoice", 1), ("abs", 2)]


def test_a_hand_written_fake_is_named(heard):
    class FakeTask:
        def delay(self, value):
            return value

    with patch.object(shop, "receipt", FakeTask()):
        assert shop.receipt.delay(1) == 1
    assert heard.blind_spots == [f"{SHOP}.receipt was replaced by a FakeTask, hiding delay()"]


@pytest.mark.parametrize("target", ["Parcel", "receipt", "receipt.delay"])
def test_a_commit_callback_is_read_and_not_called(heard, mocker, target):
    mocker.patch(f"{SHOP}.{target}")
    order, task = SimpleNamespace(id=1), shop.receipt

    def named():
        key = order.id
        print("sending")
        task.delay(key)

    for callback in (
        partial(task.delay, 1),
        lambda: shop.receipt.delay(order.id),
        lambda key=1: task.delay(key, note=f"{order}"),
        named,
    ):
        found = enqueued_by(callback)
        assert (found.job.rpartition(".")[2], found.args) == ("receipt", (1,))
    assert enqueued_by(task.delay).args == ()
    assert enqueued_by(lambda: task.delay(order.id + 1)).args == (...,)
    for callback in (print, None, lambda: task(1), lambda: task.delay, lambda: order.delay()):
        assert enqueued_by(callback) is None
    assert heard.published == []


def test_removal_leaves_the_libraries_as_they_were():
    owners = (Task, Queue, type(shop.broker), type(shop.huey), pytest.MonkeyPatch)
    before = [dict(vars(owner)) for owner in owners]
    with probing(QUEUES + MOCKS):
        assert Task.apply_async is not before[0]["apply_async"]
    assert [dict(vars(owner)) for owner in owners] == before
