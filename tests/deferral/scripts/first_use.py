"""Each function is the first use of racekit in its process."""

import asyncio
import sys

import racekit


def connect():
    import psycopg

    return psycopg.connect(sys.argv[2])


def no_install():
    racekit.after_commit(print, "ran")


def unseen_savepoint():
    with connect() as db, db.transaction():
        with db.transaction(force_rollback=True):
            db.execute("CREATE TABLE t (id int)")
            racekit.after_commit(print, "dropped", using=db)
        racekit.after_commit(print, "kept", using=db)
        print("inside")


def older_than_install():
    with connect() as db, db.transaction():
        racekit.install()
        racekit.after_commit(print, "ran")


def two_transactions():
    racekit.install()
    assert "psycopg" not in sys.modules

    async def bystander(opened):
        await opened.wait()
        racekit.after_commit(print, "bystander")

    async def main():
        opened = asyncio.Event()
        other = asyncio.create_task(bystander(opened))
        with connect() as first, connect() as second:
            first.execute("SELECT 1"), second.execute("SELECT 1")
            racekit.after_commit(print, "both")
            opened.set()
            await other
            first.commit()
            print("one")

    asyncio.run(main())


globals()[sys.argv[1]]()
