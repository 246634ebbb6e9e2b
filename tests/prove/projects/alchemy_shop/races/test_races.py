import pytest
from sqlalchemy import select

import shop


@pytest.fixture(autouse=True)
def order():
    shop.Base.metadata.create_all(shop.engine)
    with shop.Session.begin() as session:
        session.add(shop.Order(id=1))
    yield
    shop.Base.metadata.drop_all(shop.engine)


def one_paid_receipt():
    with shop.Session() as session:
        assert session.scalars(select(shop.Receipt.status)).all() == ["paid"]


def test_sync(race):
    def pay():
        with shop.Session() as session:
            shop.pay(session, session.get(shop.Order, 1))

    with pytest.raises(AssertionError, match="fails in this order"):
        race(pay, one_paid_receipt)


def test_async(race):
    async def pay():
        async with shop.AsyncSession() as session:
            await shop.pay_async(session, 1, shop.copies)

    async def pay_safely():
        async with shop.AsyncSession.begin() as session:
            (await session.get(shop.Order, 1)).status = "paid"
        shop.copies.send(1)

    with pytest.raises(AssertionError, match="fails in this order"):
        race(pay, one_paid_receipt)
    assert race(pay_safely, one_paid_receipt) == 1
