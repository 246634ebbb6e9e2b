"""Each function is a case, which runs in a process of its own."""

import asyncio

import pytest
from orders import CASE, PARAMS, PAY, calls
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

import racekit


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str]
    note: Mapped[str | None]


engine = create_engine("postgresql+psycopg://", connect_args=PARAMS)


def a_models_hook_may_be_a_coroutine_function():
    @racekit.on_change(Order, "status", to="paid")
    async def note(key):
        await asyncio.sleep(0)
        calls.append(key)

    async def main():
        engine = create_async_engine("postgresql+psycopg://", connect_args=PARAMS)
        async with AsyncSession(engine) as session:
            session.add(Order(id=3, status="paid"))
            await session.flush()
            assert calls == []
            await session.commit()
            assert calls == [3]
        await engine.dispose()

    asyncio.run(main())
    with pytest.raises(TypeError, match="the model's class"):
        racekit.on_change(Order(), "status", to="paid")


def a_sqlalchemy_models_change():
    racekit.on_change(Order, "status", was="pending", to="paid")(calls.append)
    with Session(engine) as session:
        order = session.get(Order, 1)
        order.status = "paid"
        session.flush()
        session.rollback()
        order.status = "paid"
        session.add(Order(id=3, status="paid"))
        session.commit()
        order.status, order.note = "paid", "again"
        session.commit()
    assert calls == [1]


def a_session_that_never_wrote_releases_its_callbacks_however_it_ends():
    racekit.install()
    for work in "SELECT 1", PAY, "SELECT txid_current()", "add", "rollback":
        with Session(engine) as session:
            session.execute(text(work if " " in work else "SELECT 1"))
            if work == "add":
                session.add(Order(id=3, status="paid"))
            racekit.after_commit(calls.append, work, using=session)
            if work == "rollback":
                session.rollback()
    with Session(engine) as session:
        session.execute(text(PAY))
        session.commit()
    assert calls == ["SELECT 1", "SELECT txid_current()", "rollback"]


def a_joined_session_waits_for_the_outer_transaction_unless_it_wraps_a_test():
    for wrapper in False, True:
        with engine.begin() as connection, Session(connection) as session:
            if wrapper:
                racekit.ignore_transaction(connection)
            session.execute(text(PAY))
            racekit.after_commit(calls.append, "job", using=session)
            session.commit()
            calls.append("outer")
    assert calls == ["outer", "job", "job", "outer"]


def an_async_session_awaits_its_callbacks():
    async def main():
        engine = create_async_engine("postgresql+psycopg://", connect_args=PARAMS)
        async with AsyncSession(engine) as session:

            async def note():
                calls.append(await session.scalar(text("SELECT min(status) FROM orders")))

            await session.execute(text(PAY))
            await racekit.aafter_commit(note, using=session)
            await session.commit()
            assert calls == ["paid"]
        await engine.dispose()

    asyncio.run(main())


globals()[CASE]()
