import json
import os

from celery import Celery
from sqlalchemy import NullPool, create_engine, select
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

url, arguments = json.loads(os.environ["LIBRARY_DATABASE"])
if "async" in url:
    engine = create_async_engine(url, connect_args=arguments, poolclass=NullPool)
else:
    engine = create_engine(url, connect_args=arguments)
app = Celery(broker="memory://localhost")


class Base(DeclarativeBase):
    pass


class Parcel(Base):
    __tablename__ = "parcels"
    id: Mapped[int] = mapped_column(primary_key=True)


@app.task
def route(number):
    with Session(engine) as session:
        session.get_one(Parcel, number)


@app.task
async def track(number):
    async with AsyncSession(engine) as session:
        await session.get_one(Parcel, number)


@app.task
async def recount():
    async with AsyncSession(engine) as session:
        await session.scalars(select(Parcel))


def accept(session):
    session.add(parcel := Parcel())
    session.flush()
    route.delay(parcel.id)
    session.commit()


async def register(session):
    session.add(parcel := Parcel())
    await session.flush()
    track.delay(parcel.id)
    await session.commit()


async def announce_first(session):
    async with session.begin():
        recount.delay()
        session.add(Parcel())
