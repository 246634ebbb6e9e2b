from typing import Annotated

from fastapi import BackgroundTasks, Depends, FastAPI
from sqlalchemy import Connection, StaticPool, create_engine

engine = create_engine("sqlite://", poolclass=StaticPool, connect_args={"check_same_thread": False})
with engine.begin() as first:
    first.exec_driver_sql("CREATE TABLE guest (id integer)")
web = FastAPI()


def greet(): ...


def committing():
    with engine.begin() as connection:
        yield connection


@web.post("/last")
def commits_last(tasks: BackgroundTasks, db: Annotated[Connection, Depends(committing)]):
    db.exec_driver_sql("INSERT INTO guest VALUES (1)")
    tasks.add_task(greet)


@web.post("/first")
def commits_first(
    tasks: BackgroundTasks, db: Annotated[Connection, Depends(committing, scope="function")]
):
    db.exec_driver_sql("INSERT INTO guest VALUES (1)")
    tasks.add_task(greet)
