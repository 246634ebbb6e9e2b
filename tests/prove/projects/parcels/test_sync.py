import pytest
from sqlalchemy.orm import Session

import parcels


@pytest.fixture
def session():
    parcels.Base.metadata.create_all(parcels.engine)
    with parcels.engine.connect() as connection, connection.begin() as wrapper:
        with Session(connection, join_transaction_mode="create_savepoint") as session:
            yield session
        wrapper.rollback()


@pytest.fixture
def accepted(session):
    parcels.accept(session)


def test_accepted(accepted, session):
    assert session.query(parcels.Parcel).count() == 1
