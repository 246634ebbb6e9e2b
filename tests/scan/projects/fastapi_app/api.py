import asyncio
from typing import Annotated

from celery import shared_task
from fastapi import APIRouter, Depends
from sqlalchemy.ext.asyncio import AsyncSession, async_sessionmaker
from sqlalchemy.orm import DeclarativeBase

sessions, router = async_sessionmaker(), APIRouter()


class Order(DeclarativeBase): ...


@shared_task
def ship(order_id): ...


async def transaction():
    async with sessions() as session:
        yield session
        await session.commit()


class Orders:
    def __init__(self, session: Annotated[AsyncSession, Depends(transaction)]):
        self.session = session

    async def place(self):
        self.session.add(order := Order())
        ship.delay(order.id)  # likely


@router.post("/")
async def place(orders: Annotated[Orders, Depends()]):
    await orders.place()


async def pack(order_id):
    async with sessions() as session:
        await session.get(Order, order_id)
        await session.commit()


async def starts_a_task(session):
    session.add(order := Order())
    task = asyncio.create_task(pack(order.id))  # suspect
    await session.commit()
    await task


async def with_a_client_from_elsewhere(session, pool):
    session.add(order := Order())
    await pool.enqueue_job("pack", order.id)  # suspect
    await session.commit()
