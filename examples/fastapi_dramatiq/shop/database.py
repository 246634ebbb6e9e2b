import os

from psycopg.conninfo import conninfo_to_dict
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

# Requests share an event loop, and jobs run on a worker's threads.
RequestSession = async_sessionmaker(expire_on_commit=False)
JobSession = sessionmaker(expire_on_commit=False)


def connect(url):
    options = {"url": "postgresql+psycopg://", "connect_args": conninfo_to_dict(url)}
    RequestSession.configure(bind=create_async_engine(**options))
    JobSession.configure(bind=create_engine(**options))


connect(os.environ.get("DATABASE_URL", "dbname=shop"))
