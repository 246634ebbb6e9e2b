"""A throwaway PostgreSQL and Redis, in place of the ones that a project already has."""

import os
import subprocess
import tempfile
from unittest import mock

import pytest
from fastapi.testclient import TestClient
from redis import ConnectionPool

from shop import database
from shop.api import app
from shop.broker import broker
from shop.models import Base, Order


@pytest.fixture(scope="session")
def redis_socket():
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/redis"
        command = ["redis-server", "--port", "0", "--unixsocket", path, "--save", ""]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert any("ready to accept" in line.lower() for line in server.stdout)
                yield path
            finally:
                server.kill()


@pytest.fixture(scope="session")
def servers(racekit_shared_postgres, redis_socket):
    # For a worker process, which inherits the environment.
    os.environ["DATABASE_URL"] = racekit_shared_postgres.conninfo
    os.environ["REDIS_URL"] = f"unix://{redis_socket}"
    database.connect(os.environ["DATABASE_URL"])
    broker.client.connection_pool = ConnectionPool.from_url(os.environ["REDIS_URL"])
    with database.JobSession.begin() as session:
        Base.metadata.create_all(session.connection())


@pytest.fixture(autouse=True)
def clean(servers):
    yield
    broker.flush_all()
    with database.JobSession.begin() as session:
        for table in reversed(Base.metadata.sorted_tables):
            session.execute(table.delete())


@pytest.fixture
def client():
    with TestClient(app) as client:
        yield client


@pytest.fixture
def send_mail():
    with mock.patch("shop.mail.send") as send:
        yield send


@pytest.fixture
def new_order():
    def new_order():
        with database.JobSession.begin() as session:
            session.add(order := Order(email="buyer@example.com", address="1 Old Road"))
        return order

    return new_order
