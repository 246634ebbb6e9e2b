import asyncio

import racekit
from hotel import api, careful
from hotel.db import Booking, async_engine, engine


def test_commit_then_read_the_id(session, queued):
    careful.book(session)
    assert queued() == 1


def test_commit_then_refresh(session, queued):
    careful.book_and_refresh(session)
    assert queued() == 1


def test_after_the_block(session, queued):
    careful.book_in_block(session)
    assert queued() == 1


def test_loop_that_adds_commits_and_enqueues(session, queued):
    careful.book_several(session)
    assert queued() == 3


def test_later_write_stores_only_the_job_id(session, queued):
    careful.book_and_track_job(session)
    assert queued() == 1


def test_transaction_only_reads(session, booking_id, queued):
    careful.remind(session, booking_id)
    assert queued() == 1


def test_assignment_changes_nothing(session, booking_id, queued):
    careful.remind_after_changing_nothing(session, booking_id)
    assert queued() == 1


def test_fixture_only_flushed(session, flushed_booking_id, queued):
    careful.remind(session, flushed_booking_id)
    assert queued() == 1


def test_pipeline_executed_after(session, queued):
    careful.book_with_pipeline(session)
    assert queued() == 1


def test_after_commit_event(session, queued):
    careful.book_with_listener(session)
    assert queued() == 1


async def test_async_commit_then_refresh(async_session, notified):
    await careful.book_async(async_session)
    assert await notified() == 1


async def test_child_task_outlives_the_transaction(async_session, notified):
    await careful.book_with_waiting_task(async_session)
    assert await notified() == 1


def test_endpoint_commits_first(client, queued):
    client.post("/commit-first")
    assert queued() == 1


def test_dependency_closes_before_background_tasks(client, queued):
    client.post("/function-scope")
    assert queued() == 1


def test_loop_that_changes_commits_and_enqueues(session, queued):
    booking_ids = [api.add_booking(session) for _ in range(3)]
    session.commit()
    careful.confirm_each(session, booking_ids)
    assert queued() == 3


def test_only_flushed_by_the_test(session, queued):
    booking = Booking()
    session.add(booking)
    session.flush()
    careful.remind(session, booking.id)
    assert queued() == 1


def test_written_by_the_test_afterwards(session, booking_id, queued):
    careful.remind(session, booking_id)
    session.add(Booking())
    session.commit()
    assert queued() == 1


def ignore_wrapper(session):
    """The guard knows a wrapper by itself, but after_commit would wait for it."""
    if session.bind not in (engine, async_engine):
        racekit.ignore_transaction(session.bind)


def test_racekit_after_commit(session, queued):
    ignore_wrapper(session)
    careful.book_as_the_guard_advises(session)
    assert queued() == 1


async def test_racekit_aafter_commit(async_session, notified):
    ignore_wrapper(async_session)
    await careful.book_async_as_the_guard_advises(async_session)
    assert await notified() == 1


def test_only_the_inline_job_writes(session):
    assert careful.add_spare_room(session).is_finished


async def test_transaction_of_another_task(async_session, notified):
    written, may_commit = asyncio.Event(), asyncio.Event()
    booking = asyncio.create_task(careful.book_slowly(async_session, written, may_commit))
    await careful.notify_when(written, 1)
    may_commit.set()
    await booking
    assert await notified() == 1
