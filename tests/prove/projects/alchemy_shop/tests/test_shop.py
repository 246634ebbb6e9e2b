import psycopg
import pytest
from sqlalchemy import text

import shop


@pytest.fixture(scope="session", autouse=True)
def tables():
    shop.Base.metadata.create_all(shop.engine)
    yield
    with shop.engine.connect() as connection:
        assert not connection.execute(text("TABLE orders UNION TABLE receipts")).all()
    print("the database is as it was")


@pytest.fixture
def session():
    with shop.engine.connect() as connection:
        connection.begin()
        shop.Session.configure(bind=connection, join_transaction_mode="create_savepoint")
        with shop.Session() as session:
            yield session
        shop.Session.configure(bind=shop.engine)


@pytest.mark.parametrize("pay", [shop.pay, shop.pay_and_leave_the_commit])
def test_pay(session, pay):
    session.add(order := shop.Order())
    session.flush()
    pay(session, order)


@pytest.mark.parametrize("job", [shop.writes_through_the_driver, shop.draws_lots])
def test_create(session, job):
    shop.create(session, job)


@pytest.fixture
def connection():
    with psycopg.connect(**shop.libpq) as db, db.transaction(force_rollback=True):
        yield db


def test_bare_driver(connection):
    shop.create_through_the_driver(connection)


@pytest.mark.parametrize("job", [shop.copies, shop.copies_on_its_own_loop])
async def test_pay_async(job):
    async with shop.AsyncSession() as session:
        session.add(shop.Order(id=500))
        await session.commit()
        await shop.pay_async(session, 500, job)
        await session.execute(text("DELETE FROM orders"))
        await session.commit()
