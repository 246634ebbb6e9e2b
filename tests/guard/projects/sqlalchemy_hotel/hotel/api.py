from typing import Annotated, Any

from fastapi import BackgroundTasks, Depends, FastAPI

from hotel.db import AsyncSession, Booking, Session
from hotel.jobs import notify_guest, send_confirmation

app = FastAPI()


def get_session():
    with Session() as session:
        yield session
        session.commit()


async def get_async_session():
    async with AsyncSession() as session, session.begin():
        yield session


SyncDatabase = Annotated[Any, Depends(get_session)]
AsyncDatabase = Annotated[Any, Depends(get_async_session)]
EarlyClosingDatabase = Annotated[Any, Depends(get_session, scope="function")]


def add_booking(session):
    booking = Booking()
    session.add(booking)
    session.flush()
    return booking.id


def confirm_later(booking_id):
    send_confirmation.send(booking_id)


async def notify_later(booking_id):
    await notify_guest.kiq(booking_id)


@app.post("/sync")
def book_sync(session: SyncDatabase):
    send_confirmation.send(add_booking(session))


@app.post("/async")
async def book_async(session: AsyncDatabase):
    await notify_guest.kiq(await session.run_sync(add_booking))


@app.post("/background")
def book_in_background(session: SyncDatabase, background: BackgroundTasks):
    background.add_task(confirm_later, add_booking(session))


@app.post("/background-direct")
def book_passing_the_method(session: SyncDatabase, background: BackgroundTasks):
    background.add_task(send_confirmation.send, add_booking(session))


@app.post("/async-background")
async def book_async_in_background(session: AsyncDatabase, background: BackgroundTasks):
    background.add_task(notify_later, await session.run_sync(add_booking))


@app.post("/commit-first")
def book_committing_first(session: SyncDatabase):
    booking_id = add_booking(session)
    session.commit()
    send_confirmation.send(booking_id)


@app.post("/function-scope")
def book_closing_first(session: EarlyClosingDatabase, background: BackgroundTasks):
    background.add_task(confirm_later, add_booking(session))
