import pytest

from racekit import queue
from tests.mariadb_server import mariadb, mariadb_port  # noqa: F401
from tests.rabbitmq_server import rabbitmq  # noqa: F401
from tests.redis_server import redis_url  # noqa: F401


@pytest.fixture
def table(scratch):
    """A connection in autocommit mode to a database with the job table and a table of effects."""
    with scratch.connect(autocommit=True) as connection:
        queue.install(connection)
        connection.execute("CREATE TABLE effects (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)")
        connection.column = lambda sql: [row[0] for row in connection.execute(sql)]
        yield connection
