import socket
import threading
from contextlib import contextmanager, suppress
from functools import partial
from unittest import mock

import aiohttp
import pg8000.native
import pytest
from fastapi.testclient import TestClient

import depot

left_running = []


@contextmanager
def held():
    """Work that is handed over in this block goes on only after it."""
    go = threading.Event()
    with mock.patch("depot.gate", partial(go.wait, 60)):
        yield
        go.set()


def after_the_commit(work):
    with held():
        thread = depot.thread_runs_on(work)
    thread.join()


@pytest.fixture
def address():
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind(("127.0.0.1", 0))
        yield receiver.getsockname()


@pytest.mark.parametrize(
    "name",
    [
        "thread_reads",
        "write_follows",
        "rolled_back",
        "pool_maps",
        "greenlet_reads",
        "green_thread_reads",
        "on_a_raw_connection",
    ],
)
def test_unsafe(name):
    getattr(depot, name)()


@pytest.mark.parametrize("work", ["look", "publish", "hand_on"])
def test_unsafe_but_late(work):
    after_the_commit(getattr(depot, work))


def test_leaves_a_thread_running(monkeypatch):
    go, waiting = threading.Event(), threading.Event()
    monkeypatch.setattr(depot, "gate", lambda: (waiting.set(), go.wait(60)))
    left_running.extend([go, depot.thread_outlives_its_test()])
    assert waiting.wait(60)


def test_unsafe_thread_of_an_earlier_test():
    go, thread = left_running
    go.set()
    thread.join()


async def test_unsafe_task():
    await depot.task_reads()


async def test_unsafe_executor():
    with held():
        future = await depot.executor_is_not_awaited()
    await future


def test_unsafe_background():
    assert TestClient(depot.web).post("/background").is_success


@pytest.mark.parametrize("path", ["commit-follows", "own-session"])
def test_safe_background(path):
    assert TestClient(depot.web).post(f"/{path}").is_success


@pytest.mark.parametrize(
    "work", ["look_at_vans", "publish_after_commit", "publish_through_deferral"]
)
def test_safe_work(work):
    after_the_commit(getattr(depot, work))


def test_safe_thread_of_the_test():
    def look_from_outside():
        (thread := threading.Thread(target=depot.look)).start()
        thread.join()

    depot.while_open(look_from_outside)


@pytest.mark.parametrize(
    "name",
    [
        "only_reads",
        "reads_side_by_side_then_writes",
        "worker_starts_on_first_use",
        "run_a_program_after_the_commit",
    ],
)
def test_safe(name):
    getattr(depot, name)()


@pytest.mark.parametrize("name", ["awaits_its_own_work", "task_commits_for_itself"])
async def test_safe_async(name):
    await getattr(depot, name)()


async def test_safe_but_unseen_request():
    with pytest.raises(aiohttp.ClientConnectionError):
        await depot.ask_the_carrier()


def test_safe_with_a_mock_that_is_no_session():
    depot.flush_and_ship(mock.MagicMock())


@pytest.mark.parametrize("turn", [1, 2])
def test_safe_but_unseen(address, turn):
    depot.while_open(depot.run_a_program)
    depot.while_open(depot.call_the_carrier)
    depot.while_open(partial(depot.send_a_datagram, address))
    depot.while_open(partial(depot.log_to, address))
    depot.add_and_ship(mock.MagicMock())
    with suppress(pg8000.native.InterfaceError):
        depot.connect_bare(user="nobody", unix_sock=f"{depot.folder.name}/no-server")
