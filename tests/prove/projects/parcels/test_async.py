import pytest
from sqlalchemy import insert
from sqlalchemy.ext.asyncio import AsyncSession

import parcels


@pytest.fixture
async def session():
    async with parcels.engine.begin() as connection:
        await connection.run_sync(parcels.Base.metadata.create_all)
    async with parcels.engine.connect() as connection:
        await connection.execute(insert(parcels.Parcel))
        async with AsyncSession(connection, join_transaction_mode="create_savepoint") as session:
            yield session


@pytest.fixture
async def registered(session):
    await parcels.register(session)


async def test_registered(registered):
    pass


async def test_announced_before_any_statement(session):
    await parcels.announce_first(session)
