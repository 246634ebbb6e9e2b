"""Jobs that reach beyond the database, each in another way."""

# ruff: noqa: PTH107, PTH108

import json
import logging
import multiprocessing
import os
import shutil
import sqlite3
import subprocess
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from os import unlink
from pathlib import Path

from sqlalchemy import create_engine, text

from bank import app, status

MEDIA = Path(os.environ.get("BANK_MEDIA", "media"))


@app.task
def removes_a_tree():
    shutil.rmtree(MEDIA / "1", ignore_errors=True)


@app.task
def removes_by_an_imported_name():
    unlink(MEDIA / "1" / "photo.jpg")


@app.task
def removes_on_a_thread():
    threading.Thread(target=(MEDIA / "1" / "photo.jpg").unlink).start()


@app.task
def removes_in_a_pool():
    with ThreadPoolExecutor() as pool:
        list(pool.map(os.remove, (MEDIA / "1").iterdir()))


@app.task
def overwrites_through_a_link():
    with tempfile.TemporaryDirectory() as folder:
        (link := Path(folder, "link")).symlink_to(MEDIA / "1" / "photo.jpg")
        link.write_text("")


@app.task
def archives():
    if status() == "closed":
        shutil.move(MEDIA / "1", MEDIA / "archive")


@app.task
def exports():
    (folder := MEDIA / "exports" / "today").mkdir(parents=True, exist_ok=True)
    with (folder / "draft").open("w") as draft:
        draft.write(status())
    (folder / "draft").replace(folder / "statement.txt")
    assert (folder / "statement.txt").read_text() in ("open", "closed")
    if not (folder.is_dir() and (folder / "statement.txt").stat().st_size):
        raise ValueError("the statement is empty")


@app.task
def runs_a_program():
    subprocess.run(["rm", "-r", MEDIA / "1"], check=True)


@app.task
def starts_an_interpreter():
    multiprocessing.get_context("spawn").Process(target=shutil.rmtree, args=[MEDIA / "1"]).start()


@app.task
def locks_then_reports():
    with (MEDIA / "lock").open("w"):
        pass
    if status() == "closed":
        os.system(f"rm -r {MEDIA}")


@app.task
def keeps_to_itself():
    logging.getLogger("chores").addHandler(logging.FileHandler(os.devnull))
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as nameless:
        Path(folder, "scratch").write_text("nobody else's")
        nameless.write(b"nor this")


@app.task
def consumes_an_upload(path):
    Path(path).with_suffix(".done").write_text(Path(path).read_text())
    os.remove(path)


@app.task
def clears_an_index():
    with sqlite3.connect(MEDIA / "index.db") as index:
        index.execute("DELETE FROM words")


@app.task
def reads_a_warehouse():
    login = json.loads(os.environ["BANK_WAREHOUSE"])
    with create_engine("postgresql+psycopg://", connect_args=login).connect() as db:
        db.execute(text("SELECT 1"))
