"""PostgreSQL in a Docker container, through testcontainers."""

import secrets
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import TYPE_CHECKING

from racekit.errors import RacekitError
from racekit.postgres import dsn
from racekit.postgres.cluster import START_SECONDS, SUPERUSER, THROWAWAY_SETTINGS

if TYPE_CHECKING:
    from testcontainers.core.container import DockerContainer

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
            addresses = _addresses(container.start())
        except Exception as error:
            raise RacekitError(
                f"Docker could not start {IMAGE}: {error}\n"
                f"Try `docker pull {IMAGE}`, or pick another source with --postgres."
            ) from error
        login = {"user": SUPERUSER, "password": password}
        yield _first_to_answer([{"host": h, "port": str(port), **login} for h, port in addresses])
    finally:
        container.stop()


def _addresses(container: "DockerContainer") -> list[tuple[str, int]]:
    """Where the server may be. Inside a container, 127.0.0.1 need not be the engine's."""
    from testcontainers.core.config import ConnectionMode

    port, engine = container.get_exposed_port(PORT), container.get_docker_client()
    mode = engine.get_connection_mode()
    if mode is ConnectionMode.docker_host:
        return [(LOOPBACK, port)]
    own_address = (engine.bridge_ip(container.get_container_id()), PORT)
    if mode is ConnectionMode.bridge_ip:
        return [own_address]
    # testcontainers would use the gateway, where a port that is published on loopback is closed.
    return [(LOOPBACK, port), own_address]


def _first_to_answer(candidates: list[dict[str, str]]) -> dict[str, str]:
    # The image's set-up server has no TCP, so the first to answer is the real one.
    deadline = time.monotonic() + START_SECONDS
    while time.monotonic() < deadline:
        for params in candidates:
            with suppress(RacekitError):
                dsn.connect(params, connect_timeout=dsn.CONNECT_SECONDS).close()
                return params
        time.sleep(POLL_SECONDS)
    raise RacekitError(
        f"The container did not answer at {' or '.join(map(dsn.address, candidates))}. The Docker "
        "engine must be on this machine; otherwise pick another source with --postgres, or pass "
        "--dsn."
    )
