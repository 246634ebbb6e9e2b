"""PostgreSQL in a Docker container, through testcontainers."""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from racekit.errors import RacekitError
from racekit.postgres import dsn
from racekit.postgres.cluster import START_SECONDS, SUPERUSER, THROWAWAY_SETTINGS

IMAGE = "postgres:17-alpine"
LOOPBACK = "127.0.0.1"
PORT = 5432
PING_SECONDS = 3
POLL_SECONDS = 0.005


def docker_answers() -> bool:
    try:
        # Optional, and slow to import.
        from testcontainers.core.docker_client import DockerClient

        with closing(DockerClient(timeout=PING_SECONDS).client) as client:
            return bool(client.ping())
    except Exception:  # The import, docker, requests and paramiko each have their own errors.
        return False


@contextmanager
def running_container() -> Iterator[dict[str, str]]:
    """Yield the connection parameters. After a SIGKILL, testcontainers' reaper removes it."""
    from testcontainers.core.container import DockerContainer

    password = secrets.token_hex(16)
    container = DockerContainer(IMAGE).with_env("POSTGRES_PASSWORD", password)
    container.with_command([f"--{name}={value}" for name, value in THROWAWAY_SETTINGS.items()])
    # with_bind_ports() takes no address, but docker-py, which receives this mapping, does.
    container.ports[f"{PORT}/tcp"] = (LOOPBACK, None)  # type: ignore[assignment]
    try:
        try:
            port = container.start().get_exposed_port(PORT)
        except Exception as error:
            raise RacekitError(
                f"Docker could not start {IMAGE}: {error}\n"
                f"Try `docker pull {IMAGE}`, or pick another source with --postgres."
            ) from error
        params = {"host": LOOPBACK, "port": str(port), "user": SUPERUSER, "password": password}
        _wait_until_ready(params)
        yield params
    finally:
        container.stop()


def _wait_until_ready(params: dict[str, str]) -> None:
    # The image's set-up server has no TCP, so the first to answer is the real one.
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        try:
            dsn.connect(params, connect_timeout=dsn.CONNECT_SECONDS).close()
        except RacekitError:
            time.sleep(POLL_SECONDS)
        else:
            return
    raise RacekitError(
        f"The container did not answer at {dsn.address(params)}. The Docker engine must be on "
        "this machine; otherwise pick another source with --postgres, or pass --dsn."
    )
