from unittest import mock

from hotel import db, hasty, jobs


def test_flush(session, queued):
    hasty.book(session)
    assert queued() == 1


def test_added_but_not_flushed(session, queued):
    hasty.book_unflushed(session)
    assert queued() == 1


def test_changed_but_not_flushed(session, booking_id, queued):
    hasty.confirm(session, booking_id)
    assert queued() == 1


def test_write_follows_enqueue(session, booking_id, queued):
    hasty.enqueue_then_confirm(session, booking_id)
    assert queued() == 1


def test_text_statement_in_block(session, queued):
    hasty.book_in_block(session)
    assert queued() == 1


def test_rollback(session, queued):
    hasty.book_and_give_up(session)
    assert queued() == 1


def test_savepoint_rollback(session, queued):
    hasty.book_with_refused_extra(session)
    assert queued() == 1


def test_after_commit_event_of_a_savepoint(session, queued):
    hasty.book_with_listener(session)
    assert queued() == 1


def test_scheduled_job(session, queued):
    hasty.book_with_delay(session)
    assert queued() == 1


def test_pipeline_executed_inside(session, queued):
    hasty.book_executing_the_pipeline(session)
    assert queued() == 1


async def test_async_flush(async_session, notified):
    await hasty.book_async(async_session)
    assert await notified() == 1


async def test_child_task(async_session, notified):
    await hasty.book_with_child_task(async_session)
    assert await notified() == 1


async def test_run_in_executor(async_session, queued):
    await hasty.book_with_executor(async_session)
    assert queued() == 1


def test_sync_endpoint(client, queued):
    client.post("/sync")
    assert queued() == 1


def test_background_task(client, queued):
    client.post("/background")
    assert queued() == 1


def test_background_task_is_the_enqueue(client, queued):
    client.post("/background-direct")
    assert queued() == 1


async def test_async_endpoint(async_client, notified):
    await async_client.post("/async")
    assert await notified() == 1


async def test_async_background_task(async_client, notified):
    await async_client.post("/async-background")
    assert await notified() == 1


def test_core_connection(queued):
    with db.engine.connect() as connection:
        hasty.book_with_core(connection)
    assert queued() == 1


def test_mocked_actor_send(session):
    with mock.patch("dramatiq.Actor.send") as send:
        hasty.book(session)
    send.assert_called_once()


def test_mocked_whole_actor(session, mocker):
    actor = mocker.patch("hotel.hasty.send_confirmation")
    hasty.book(session)
    actor.send.assert_called_once()


def test_monkeypatched_actor_send(session, monkeypatch):
    sent = []
    monkeypatch.setattr(jobs.send_confirmation, "send", sent.append)
    hasty.book(session)
    assert len(sent) == 1


def test_mocked_rq_queue(session):
    with mock.patch("hotel.hasty.queue") as queue:
        hasty.book_in_block(session)
    queue.enqueue.assert_called_once()


async def test_mocked_kiq(async_session):
    with mock.patch.object(jobs.notify_guest, "kiq", new_callable=mock.AsyncMock) as kiq:
        await hasty.book_async(async_session)
    kiq.assert_awaited_once()
