"""Code that enqueues too early."""

import asyncio
from datetime import timedelta

from sqlalchemy import event, insert, text

from hotel.db import Booking
from hotel.jobs import notify_guest, prepare_room, queue, send_confirmation


def book(session):
    booking = Booking()
    session.add(booking)
    session.flush()
    send_confirmation.send(booking.id)
    session.commit()


def book_unflushed(session):
    session.add(Booking())
    send_confirmation.send("latest")
    session.commit()


def confirm(session, booking_id):
    booking = session.get(Booking, booking_id)
    booking.status = "confirmed"
    send_confirmation.send(booking_id)
    session.commit()


def enqueue_then_confirm(session, booking_id):
    booking = session.get(Booking, booking_id)
    send_confirmation.send(booking.id)
    booking.status = "confirmed"
    session.commit()


def book_in_block(session):
    with session.begin():
        booking_id = session.scalar(text("INSERT INTO bookings (status) VALUES ('') RETURNING id"))
        queue.enqueue(prepare_room, booking_id)


def book_with_core(connection):
    booking_id = connection.scalar(insert(Booking).returning(Booking.id))
    queue.enqueue(prepare_room, booking_id)
    connection.commit()


def book_and_give_up(session):
    booking = Booking()
    session.add(booking)
    session.flush()
    send_confirmation.send(booking.id)
    session.rollback()


def book_with_refused_extra(session):
    session.add(Booking())
    savepoint = session.begin_nested()
    extra = Booking()
    session.add(extra)
    session.flush()
    send_confirmation.send(extra.id)
    savepoint.rollback()
    session.commit()


def book_with_listener(session):
    def announce(session):
        send_confirmation.send("latest")

    event.listen(session, "after_commit", announce, once=True)
    with session.begin(), session.begin_nested():
        session.add(Booking())


def book_with_delay(session):
    booking = Booking()
    session.add(booking)
    session.flush()
    queue.enqueue_in(timedelta(seconds=30), prepare_room, booking.id)
    session.commit()


def book_executing_the_pipeline(session):
    booking = Booking()
    session.add(booking)
    session.flush()
    pipeline = queue.connection.pipeline()
    queue.enqueue(prepare_room, booking.id, pipeline=pipeline)
    pipeline.execute()
    session.commit()


def prepare(booking_id):
    queue.enqueue(prepare_room, booking_id)


async def book_async(session):
    booking = Booking()
    session.add(booking)
    await session.flush()
    await notify_guest.kiq(booking.id)
    await session.commit()


async def notify(booking_id):
    await notify_guest.kiq(booking_id)


async def book_with_child_task(session):
    async with session.begin():
        booking = Booking()
        session.add(booking)
        await session.flush()
        await asyncio.create_task(notify(booking.id))


async def book_with_executor(session):
    async with session.begin():
        booking = Booking()
        session.add(booking)
        await session.flush()
        await asyncio.get_running_loop().run_in_executor(None, prepare, booking.id)
