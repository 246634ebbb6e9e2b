import os

from sqlalchemy import NullPool, create_engine
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column, sessionmaker

import racekit

racekit.install()

# The drivers find the server through the PG* variables.
engine = create_engine("postgresql+psycopg://")
async_engine = create_async_engine(
    "postgresql+asyncpg://",
    poolclass=NullPool,
    connect_args={"server_settings": {"search_path": os.environ["DATABASE_SCHEMA"]}},
)
Session = sessionmaker(engine)
AsyncSession = async_sessionmaker(async_engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Booking(Base):
    __tablename__ = "bookings"

    id: Mapped[int] = mapped_column(primary_key=True)
    status: Mapped[str] = mapped_column(default="new")
    job_id: Mapped[str | None]
