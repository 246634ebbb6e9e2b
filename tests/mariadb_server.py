"""A private MariaDB server on loopback. Import the fixtures into a conftest.py."""

import getpass
import os
import shutil
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager

import pymysql
import pytest

LOOPBACK = "127.0.0.1"
READY = "ready for connections"
PORT_ATTEMPTS = 5
# Debian keeps the server where only root's PATH looks.
SEARCH_PATH = os.pathsep.join([os.environ.get("PATH", ""), "/usr/sbin"])


@pytest.fixture(scope="session")
def mariadb_port():
    with running_mariadb() as port:
        yield port


@pytest.fixture
def mariadb(mariadb_port):
    """The arguments of `connect()` for a new, empty database."""
    options = {"host": LOOPBACK, "port": mariadb_port, "user": "root"}
    name = f"test_{uuid.uuid4().hex}"
    with pymysql.connect(**options) as connection:
        connection.cursor().execute(f"CREATE DATABASE {name}")
    return options | {"database": name}


@contextmanager
def running_mariadb():
    server, install = (
        shutil.which(n, path=SEARCH_PATH) for n in ("mariadbd", "mariadb-install-db")
    )
    if not (server and install):
        pytest.skip("MariaDB's server is not installed")
    with tempfile.TemporaryDirectory() as directory:
        settings = [
            "--no-defaults",
            f"--user={getpass.getuser()}",
            f"--datadir={directory}/data",
            "--innodb-flush-log-at-trx-commit=0",
            "--innodb-log-file-size=8M",
        ]
        accounts = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        subprocess.run([install, *settings, *accounts], check=True, capture_output=True)
        # Another process may take the port between choosing it and binding it.
        for _ in range(PORT_ATTEMPTS):
            with socket.create_server((LOOPBACK, 0)) as placeholder:
                port = placeholder.getsockname()[1]
            address = [f"--bind-address={LOOPBACK}", f"--port={port}", f"--socket={directory}/s"]
            # Quiet, since nobody reads its output once it is ready.
            command = [server, *settings, *address, "--log-warnings=0"]
            with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
                try:
                    if any(READY in line for line in process.stderr):
                        yield port
                        return
                finally:
                    process.kill()
    raise RuntimeError(f"{server} did not start")
