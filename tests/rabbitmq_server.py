"""A private RabbitMQ node on loopback. Import the `rabbitmq` fixture into a conftest.py."""

import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from racekit.postgres.container import LOOPBACK

# Debian's /usr/sbin has wrappers, which work only for root and only on the system's own node.
PROGRAMS = Path("/usr/lib/rabbitmq/bin")
NODE = "racekit@localhost"
PATIENCE_SECONDS = 120
PORT_ATTEMPTS = 3
# The port mapper is started separately, since the one that Erlang starts outlives the node.
ERLANG_OPTIONS = "+S 1:1 +stbt u -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"


@pytest.fixture(scope="session")
def rabbitmq() -> Iterator["RabbitMQ"]:
    with running_rabbitmq() as node:
        yield node


@contextmanager
def running_rabbitmq() -> Iterator["RabbitMQ"]:
    if not (PROGRAMS / "rabbitmq-server").exists():
        pytest.skip(f"rabbitmq-server is not installed in {PROGRAMS}")
    # Another process may take a port between choosing it and binding it.
    for attempts_left in reversed(range(PORT_ATTEMPTS)):
        with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:
            node = RabbitMQ(Path(folder), stack)
            try:
                node.start()
            except ChildProcessError:
                if attempts_left:
                    continue
                raise
            yield node
            return


class RabbitMQ:
    """A node that keeps its port and its data when it is killed and started again."""

    def __init__(self, folder: Path, stack: ExitStack) -> None:
        with ExitStack() as placeholders:
            self.port, cluster_port, mapper_port = (
                placeholders.enter_context(socket.create_server((LOOPBACK, 0))).getsockname()[1]
                for _ in range(3)
            )
        self.url = f"amqp://guest:guest@{LOOPBACK}:{self.port}"
        self._folder, self._output = folder, folder / "output"
        (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = {LOOPBACK}:{self.port}\n")
        (folder / "plugins").write_text("[].\n")
        (folder / "environment").touch()
        foreign = ("RABBITMQ_", "ERL_")
        self._environment = {k: v for k, v in os.environ.items() if not k.startswith(foreign)} | {
            "HOME": str(folder),
            "ERL_EPMD_ADDRESS": LOOPBACK,
            "ERL_EPMD_PORT": str(mapper_port),
            "RABBITMQ_NODENAME": NODE,
            "RABBITMQ_DIST_PORT": str(cluster_port),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder / "log"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "environment"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": f"{ERLANG_OPTIONS} -noinput",
            "RABBITMQ_CTL_ERL_ARGS": ERLANG_OPTIONS,
            # With this the script becomes the node, so a signal to it reaches the node.
            "RABBITMQ_ALLOW_INPUT": "true",
        }
        self._node: subprocess.Popen[bytes] | None = None
        mapper = self._spawn("epmd")
        stack.callback(mapper.wait)
        stack.callback(mapper.kill)
        stack.callback(self.kill)
        self._mapper, self._mapper_port = mapper, mapper_port

    def start(self) -> None:
        self._wait_for_port(self._mapper_port, self._mapper)
        self._node = self._spawn(PROGRAMS / "rabbitmq-server")
        self._wait_for_port(self.port, self._node)

    def kill(self) -> None:
        """SIGKILL, so that whatever is only in memory is lost."""
        if self._node:
            self._node.kill()
            self._node.wait()

    def set_memory_alarm(self, *, raised: bool) -> None:
        """Under the alarm, the node stops reading from publishers. A restart clears it."""
        self.control("set_vm_memory_high_watermark", "0" if raised else "0.4")

    def is_blocking_a_publisher(self) -> bool:
        return "blocked" in self.control("list_connections", "state").split()

    def control(self, *arguments: str) -> str:
        return subprocess.run(
            [PROGRAMS / "rabbitmqctl", "--silent", *arguments],
            cwd=self._folder,
            env=self._environment,
            stdout=subprocess.PIPE,
            text=True,
            check=True,
        ).stdout

    def _spawn(self, program: str | Path) -> subprocess.Popen[bytes]:
        with self._output.open("ab") as output:
            return subprocess.Popen(
                [program],
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
            )

    def _wait_for_port(self, port: int, process: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as client:
                if client.connect_ex((LOOPBACK, port)) == 0:
                    return
            time.sleep(0.05)
        raise ChildProcessError(f"RabbitMQ did not start:\n{self._output.read_text()[-3000:]}")
