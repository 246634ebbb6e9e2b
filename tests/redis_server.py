"""A private Redis server on loopback. Import the `redis_url` fixture into a conftest.py."""

import shutil
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import pytest

from racekit.postgres.container import LOOPBACK, docker_answers

IMAGE = "redis:7-alpine"
READY = "Ready to accept connections"
PORT_ATTEMPTS = 5

needs_redis_program = pytest.mark.skipif(
    not shutil.which("redis-server"), reason="redis-server is not installed"
)


@pytest.fixture(scope="session")
def redis_url() -> Iterator[str]:
    with running_redis() as url:
        yield url


@contextmanager
def running_redis() -> Iterator[str]:
    if binary := shutil.which("redis-server"):
        server = _process(binary)
    elif docker_answers():
        server = _container()
    else:
        pytest.skip("redis-server is not installed, and no Docker engine could run it")
    with server as port:
        yield f"redis://{LOOPBACK}:{port}/0"


@contextmanager
def _process(binary: str) -> Iterator[int]:
    # Another process may take the port between choosing it and binding it.
    for _ in range(PORT_ATTEMPTS):
        with socket.create_server((LOOPBACK, 0)) as placeholder:
            port = placeholder.getsockname()[1]
        command = [binary, "--bind", LOOPBACK, "--port", str(port), "--save", ""]
        with (
            tempfile.TemporaryDirectory() as directory,
            subprocess.Popen(command, cwd=directory, stdout=subprocess.PIPE, text=True) as process,
        ):
            try:
                if any(READY in line for line in process.stdout):
                    yield port
                    return
            finally:
                process.kill()
    raise RuntimeError(f"{binary} did not start")


@contextmanager
def _container() -> Iterator[int]:
    from testcontainers.core.container import DockerContainer
    from testcontainers.core.waiting_utils import wait_for_logs

    container = DockerContainer(IMAGE)
    container.ports["6379/tcp"] = (LOOPBACK, None)
    with container:
        wait_for_logs(container, READY)
        yield int(container.get_exposed_port(6379))
