import pytest

import bank


@pytest.fixture
def db():
    """The usual wrapper. A suite that never commits is safe on any database."""
    with bank.engine.connect() as connection:
        connection.begin()
        if connection.dialect.name == "sqlite":
            connection.exec_driver_sql("BEGIN")
        yield connection
