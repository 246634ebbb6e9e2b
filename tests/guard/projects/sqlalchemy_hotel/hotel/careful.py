"""Code that enqueues at the right time."""

import asyncio

from sqlalchemy import event, insert, select

import racekit
from hotel.db import Booking
from hotel.jobs import (
    book_spare_room,
    inline_queue,
    notify_guest,
    prepare_room,
    queue,
    send_confirmation,
)


def book(session):
    booking = Booking()
    session.add(booking)
    session.commit()
    send_confirmation.send(booking.id)


def book_and_refresh(session):
    booking = Booking()
    session.add(booking)
    session.commit()
    session.refresh(booking)
    send_confirmation.send(booking.id)
    session.commit()


def book_in_block(session):
    with session.begin():
        booking_id = session.scalar(insert(Booking).returning(Booking.id))
    send_confirmation.send(booking_id)


def book_several(session):
    for _ in range(3):
        booking = Booking()
        session.add(booking)
        session.commit()
        send_confirmation.send(booking.id)


def confirm_each(session, booking_ids):
    for booking in session.scalars(select(Booking).where(Booking.id.in_(booking_ids))).all():
        booking.status = "confirmed"
        session.commit()
        send_confirmation.send(booking.id)


def book_and_track_job(session):
    booking = Booking()
    session.add(booking)
    session.commit()
    booking.job_id = queue.enqueue(prepare_room, booking.id).id
    session.commit()


def remind(session, booking_id):
    booking = session.get(Booking, booking_id)
    send_confirmation.send(booking.id)


def remind_after_changing_nothing(session, booking_id):
    booking = session.get(Booking, booking_id)
    booking.status = booking.status
    send_confirmation.send(booking.id)
    session.commit()


def book_with_pipeline(session):
    pipeline = queue.connection.pipeline()
    with session.begin():
        booking_id = session.scalar(insert(Booking).returning(Booking.id))
        queue.enqueue(prepare_room, booking_id, pipeline=pipeline)
    pipeline.execute()


def book_with_listener(session):
    event.listen(session, "after_commit", lambda _: send_confirmation.send("latest"), once=True)
    with session.begin():
        session.add(Booking())


def book_as_the_guard_advises(session):
    booking = Booking()
    session.add(booking)
    session.flush()
    racekit.after_commit(send_confirmation.send, booking.id)
    session.commit()


def add_spare_room(session):
    session.scalars(select(Booking)).all()
    return inline_queue.enqueue(book_spare_room)


async def book_async(session):
    booking = Booking()
    session.add(booking)
    await session.commit()
    await session.refresh(booking)
    await notify_guest.kiq(booking.id)


async def book_async_as_the_guard_advises(session):
    booking = Booking()
    session.add(booking)
    await session.flush()
    await racekit.aafter_commit(notify_guest.kiq, booking.id)
    await session.commit()


async def book_slowly(session, written, may_commit):
    async with session.begin():
        session.add(Booking())
        await session.flush()
        written.set()
        await may_commit.wait()


async def notify_when(ready, booking_id):
    await ready.wait()
    await notify_guest.kiq(booking_id)


async def book_with_waiting_task(session):
    committed = asyncio.Event()
    async with session.begin():
        booking = Booking()
        session.add(booking)
        await session.flush()
        notifying = asyncio.create_task(notify_when(committed, booking.id))
    committed.set()
    await notifying
