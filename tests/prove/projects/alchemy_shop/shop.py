import asyncio
import json
import os

import dramatiq
import psycopg
from celery import Celery
from dramatiq.brokers.stub import StubBroker
from sqlalchemy import NullPool, create_engine, text
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

libpq, native = json.loads(os.environ["SHOP_DATABASE"])
engine = create_engine("postgresql+psycopg://", connect_args=libpq)
async_engine = create_async_engine("postgresql+asyncpg://", connect_args=native, poolclass=NullPool)
Session, AsyncSession = sessionmaker(engine), async_sessionmaker(async_engine)
app, broker = Celery(broker="memory://localhost"), StubBroker()


class Base(DeclarativeBase):
    pass


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str] = mapped_column(default="pending")


class Receipt(Base):
    __tablename__ = "receipts"
    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str]


@app.task
def skips(order_id):
    with Session() as session:
        if session.get(Order, order_id).status == "paid":
            session.add(Receipt(status="paid"))
            session.commit()


async def copy(order_id):
    async with AsyncSession.begin() as session:
        session.add(Receipt(status=(await session.get(Order, order_id)).status))


@dramatiq.actor(broker=broker)
async def copies(order_id):
    await copy(order_id)


@dramatiq.actor(broker=broker)
def copies_on_its_own_loop(order_id):
    asyncio.run(copy(order_id))


@app.task
def carries_its_data(status):
    with Session.begin() as session:
        session.add(Receipt(status=status))


@app.task
def writes_through_the_driver(order_id):
    with psycopg.connect(**libpq) as connection:
        connection.execute("INSERT INTO receipts (status) VALUES ('kept')")


@app.task
def draws_lots(order_id):
    with engine.connect() as connection:
        for draw in range(40):
            connection.execute(
                text(f"SELECT {draw}, n FROM generate_series(1, 2) n ORDER BY RANDOM()")
            )


@app.task
def for_a_bare_driver(order_id):
    with Session.begin() as session:
        if session.get(Order, order_id) is None:
            session.add(Receipt(status="missing"))


def create(session, job):
    session.add(order := Order())
    session.flush()
    job.delay(order.id)
    session.commit()


def create_through_the_driver(connection):
    with connection.transaction():
        connection.execute("INSERT INTO orders VALUES (600, 'paid')")
        for_a_bare_driver.delay(600)


def pay(session, order):
    order.status = "paid"
    session.flush()
    skips.delay(order.id)
    session.commit()


def pay_and_leave_the_commit(session, order):
    order.status = "paid"
    session.flush()
    carries_its_data.delay("paid")


async def pay_async(session, order_id, job):
    (await session.get(Order, order_id)).status = "paid"
    job.send(order_id)
    await session.commit()
