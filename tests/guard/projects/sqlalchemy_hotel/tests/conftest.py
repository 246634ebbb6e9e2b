import pytest
from fastapi.testclient import TestClient
from httpx import ASGITransport, AsyncClient

from hotel import api, db, jobs

# "joined" is what a session does with an outer transaction when it is told nothing.
MODES = {"wrapped": "create_savepoint", "joined": "conditional_savepoint", "committed": None}


@pytest.fixture(scope="session", autouse=True)
def tables():
    db.Base.metadata.create_all(db.engine)


@pytest.fixture(params=MODES)
def session(request):
    with db.engine.connect() as connection:
        if mode := MODES[request.param]:
            connection.begin()
            db.Session.configure(bind=connection, join_transaction_mode=mode)
        with db.Session() as opened:
            yield opened
    db.Session.configure(bind=db.engine)


@pytest.fixture(params=MODES)
async def async_session(request):
    async with db.async_engine.connect() as connection:
        if mode := MODES[request.param]:
            await connection.begin()
            db.AsyncSession.configure(bind=connection, join_transaction_mode=mode)
        async with db.AsyncSession() as opened:
            yield opened
    db.AsyncSession.configure(bind=db.async_engine)


@pytest.fixture
def booking_id(session):
    number = api.add_booking(session)
    session.commit()
    return number


@pytest.fixture
def flushed_booking_id(session):
    return api.add_booking(session)


@pytest.fixture
def client(session):
    return TestClient(api.app)


@pytest.fixture
async def async_client(async_session):
    async with AsyncClient(transport=ASGITransport(api.app), base_url="http://hotel") as opened:
        yield opened


@pytest.fixture
def queued():
    """Counts the jobs that Dramatiq and RQ hold."""
    jobs.redis.flushdb()
    jobs.dramatiq_broker.flush_all()
    messages = jobs.dramatiq_broker.queues["default"]
    return lambda: messages.qsize() + jobs.queue.count + jobs.queue.scheduled_job_registry.count


@pytest.fixture
def notified():
    """Waits for Taskiq's jobs, and counts them."""
    results = jobs.taskiq_broker.result_backend.results
    results.clear()

    async def count():
        await jobs.taskiq_broker.wait_all()
        return len(results)

    return count
