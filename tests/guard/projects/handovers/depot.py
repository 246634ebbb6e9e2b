"""Hands work over in every way. The tests replace `gate` to decide when that work runs."""

import asyncio
import logging
import logging.handlers
import queue
import socket
import subprocess
import sys
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.pool import ThreadPool
from typing import Annotated

import aiohttp
import eventlet
import gevent
import httpx
import pg8000.native
from celery import Celery
from fastapi import BackgroundTasks, Depends, FastAPI
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import Session
from sqlalchemy.pool import NullPool

import racekit

folder = tempfile.TemporaryDirectory()
engine = create_engine(f"sqlite:///{folder.name}/depot.db")
async_engine = create_async_engine(
    f"sqlite+aiosqlite:///{folder.name}/depot.db", poolclass=NullPool
)
with engine.begin() as first:
    first.execute(text("CREATE TABLE parcel (id integer)"))
    first.execute(text("CREATE TABLE van (parcel integer)"))

ADD, PARCELS = text("INSERT INTO parcel VALUES (1)"), text("SELECT * FROM parcel")
app, deferring = Celery(broker="memory://"), Celery(broker="memory://", set_as_current=False)
racekit.defer_enqueues(deferring)
web = FastAPI()


@app.task(name="ship", shared=False)
def ship(): ...


@deferring.task(name="ship_later", shared=False)
def ship_later(): ...


def gate(): ...


def look(query=PARCELS):
    gate()
    with Session(engine) as session:
        return session.execute(query).all()


def publish():
    gate()
    ship.delay()


def thread_reads():
    with Session(engine) as session, session.begin():
        session.execute(ADD)
        (thread := threading.Thread(target=look)).start()
        thread.join()


def thread_runs_on(work):
    with Session(engine) as session, session.begin():
        session.execute(ADD)
        (thread := threading.Thread(target=work)).start()
    return thread


def thread_outlives_its_test():
    with Session(engine) as session, session.begin():
        session.execute(ADD)
        (thread := threading.Thread(target=look)).start()
    return thread


def write_follows():
    with Session(engine) as session, session.begin():
        (timer := threading.Timer(0, publish)).start()
        timer.join()
        session.execute(ADD)


def rolled_back():
    with Session(engine) as session, ThreadPoolExecutor() as pool:
        session.execute(ADD)
        pool.submit(publish).result()
        session.rollback()


def pool_maps():
    with Session(engine) as session, session.begin(), ThreadPool(1) as pool:
        session.execute(ADD)
        pool.map(look, [PARCELS])


def greenlet_reads():
    with Session(engine) as session, session.begin():
        session.execute(ADD)
        greenlet = gevent.spawn(look)
    greenlet.get()


def green_thread_reads():
    with Session(engine) as session, session.begin():
        session.execute(ADD)
        green = eventlet.spawn(look)
    green.wait()


def on_a_raw_connection():
    connection = create_engine("postgresql+psycopg2://", poolclass=NullPool).raw_connection()
    connection.cursor().execute("CREATE TEMPORARY TABLE crate (id integer)")
    connection.cursor().execute("INSERT INTO crate VALUES (1)")
    ship.delay()
    connection.commit()
    connection.close()


def hand_on():
    gate()
    with ThreadPoolExecutor() as pool:
        pool.submit(publish).result()


async def look_async():
    async with AsyncSession(async_engine) as session:
        await session.execute(PARCELS)


async def task_reads():
    with Session(engine) as session, session.begin():
        session.execute(ADD)
        task = asyncio.create_task(look_async())
    await task


async def executor_is_not_awaited():
    async with AsyncSession(async_engine) as session, session.begin():
        await session.execute(ADD)
        future = asyncio.get_running_loop().run_in_executor(None, publish)
    return future


def committing():
    with Session(engine) as session:
        yield session
        session.commit()


@web.post("/background")
def background_reads(tasks: BackgroundTasks, session: Annotated[Session, Depends(committing)]):
    session.execute(ADD)
    tasks.add_task(look)


@web.post("/commit-follows")
def commit_follows(tasks: BackgroundTasks, session: Annotated[Session, Depends(committing)]):
    session.execute(ADD)
    tasks.add_task(look)
    session.commit()


@web.post("/own-session")
def own_session(tasks: BackgroundTasks, session: Annotated[Session, Depends(committing)]):
    session.execute(ADD)
    tasks.add_task(session.execute, PARCELS)


def look_at_vans():
    look(text("SELECT van.parcel AS parcel FROM van WHERE parcel = 1"))


def publish_after_commit():
    gate()
    racekit.after_commit(ship.delay)


def publish_through_deferral():
    gate()
    ship_later.delay()


def while_open(function):
    with Session(engine) as session, session.begin():
        session.execute(ADD)
        return function()


def reads_side_by_side_then_writes():
    with Session(engine) as session, session.begin(), ThreadPoolExecutor() as pool:
        list(pool.map(look, [PARCELS, PARCELS]))
        session.execute(ADD)


def only_reads():
    with Session(engine) as session, session.begin(), ThreadPoolExecutor() as pool:
        session.execute(PARCELS)
        pool.submit(publish).result()


async def awaits_its_own_work():
    async with AsyncSession(async_engine) as session, session.begin():
        await session.execute(ADD)
        await asyncio.create_task(session.execute(PARCELS))
        await asyncio.wait_for(look_async(), 60)
        await asyncio.to_thread(look)
        await asyncio.get_running_loop().run_in_executor(None, look)


async def task_commits_for_itself():
    async def finish():
        await session.commit()
        ship.delay()

    async with AsyncSession(async_engine) as session:
        await session.execute(ADD)
        await asyncio.create_task(finish())


def serve(inbox):
    inbox.get()
    look()


def worker_starts_on_first_use():
    inbox = queue.SimpleQueue()
    with Session(engine) as session, session.begin():
        session.execute(ADD)
        (worker := threading.Thread(target=serve, args=[inbox])).start()
    inbox.put(1)
    worker.join()


def run_a_program():
    subprocess.run([sys.executable, "-S", "-c", ""], check=True)


def send_a_datagram(address):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.sendto(b"parcel", address)


def call_the_carrier():
    client = httpx.Client(transport=httpx.MockTransport(lambda _: httpx.Response(200)))
    client.post("http://carrier.invalid/")


async def ask_the_carrier():
    connector = aiohttp.UnixConnector(f"{folder.name}/no-server")
    async with aiohttp.ClientSession(connector=connector) as client:
        with Session(engine) as session, session.begin():
            session.execute(ADD)
            await client.get("http://carrier.invalid/")


def log_to(address):
    handler = logging.handlers.DatagramHandler(*address)
    handler.handle(logging.makeLogRecord({}))
    handler.close()


def run_a_program_after_the_commit():
    while_open(gate)
    subprocess.run([sys.executable, "-S", "-c", ""], check=True)


def connect_bare(**options):
    pg8000.native.Connection(**options).close()


def add_and_ship(session):
    session.execute(ADD)
    ship.delay()


def flush_and_ship(producer):
    producer.flush()
    ship.delay()
