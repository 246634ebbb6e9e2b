import os

import psycopg
import pytest
from arq import ArqRedis


@pytest.fixture(scope="session", autouse=True)
def tables():
    with psycopg.connect() as connection:
        connection.execute("CREATE TABLE reports (id serial PRIMARY KEY)")


@pytest.fixture(params=["wrapped", "committed"])
async def connection(request):
    opened = await psycopg.AsyncConnection.connect()
    if request.param == "wrapped":
        await opened.execute("INSERT INTO reports DEFAULT VALUES")
    yield opened
    await opened.close()


@pytest.fixture
async def queue():
    async with ArqRedis.from_url(os.environ["REDIS_URL"]) as opened:
        yield opened
